"""Has the language model draft examples for new tools, a few at a time."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from reach_base.store import statements
from registry.models import Capability, CapabilityVersion
from registry.snapshot import current_snapshot
from routing.search import llm
from routing.search.models import Drafting
from routing.search.suggestions import suggest

TICK_SECONDS = 30
# Importing a thousand tools must not become a thousand requests at once.
TOOLS_A_TICK = 5
NEW_FOR = timedelta(days=7)


def draft_examples() -> None:
    if not llm.is_set():
        return
    new = CapabilityVersion.objects.filter(number=1, created_at__gt=timezone.now() - NEW_FOR).values("capability")
    waiting = Capability.objects.filter(pk__in=new, state__in=(Capability.State.ACTIVE, Capability.State.SHADOW))
    waiting = waiting.exclude(pk__in=Drafting.objects.values("pk")).order_by("-pk")
    for name in list(waiting.values_list("name", flat=True)[:TOOLS_A_TICK]):
        tool = current_snapshot().capabilities.get(name)
        with transaction.atomic():
            if tool is None or not statements.insert(Drafting(capability_id=tool.id)) or tool.examples:
                continue
        try:
            examples = llm.draft_examples(tool)
        except llm.Unreachable:
            Drafting.objects.filter(pk=tool.id).delete()
            return
        except llm.NoAnswer:
            continue
        with transaction.atomic():
            for text in examples:
                suggest(name, text)
