"""Example requests for tools, suggested from use or drafted by the language model. None counts until accepted."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone

from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.redaction.sensitive_fields import takes_secrets
from reach_base.store import statements
from reach_base.store.keyring import keyring
from reach_base.text.triggers import folded
from registry.access.ownership import owned_capabilities
from registry.changes import Item
from registry.lifecycle import authoring
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import MAX_EXAMPLE_LENGTH
from registry.models import Capability, CapabilityVersion, Person, Proposal
from registry.proposals.scope import own_proposals
from registry.roles import Author, is_admin
from registry.snapshot import current_snapshot
from routing.search import llm
from routing.search.models import Drafting, RecentSearch, SearchedTool, SuggestedExample

MAX_OPEN = 20

TICK_SECONDS = 30
# Importing a thousand tools must not become a thousand requests at once.
TOOLS_A_TICK = 5
NEW_FOR = timedelta(days=7)


def suggest(name: str, text: str, entry_id: int | None = None) -> None:
    """Suggest a text as an example of a tool, or count it again if it has been suggested."""
    text = " ".join(text.split())
    found = Capability.objects.filter(name=name).values_list("pk", "examples", "input_schema").first()
    if not found or not 0 < len(text) <= MAX_EXAMPLE_LENGTH or folded(text) in map(folded, [name, *found[1]]):
        return
    # However low the tool ranked, the request led to a call of it, and so may hold its secret.
    if entry_id is not None and takes_secrets(found[2]):
        return
    own = SuggestedExample.objects.filter(capability=found[0])
    if not own.filter(digest=digest_of(text)).update(times=F("times") + 1) and own.exclude(text="").count() < MAX_OPEN:
        row = SuggestedExample(capability_id=found[0], text=text, digest=digest_of(text), entry_id=entry_id)
        SuggestedExample.objects.bulk_create([row], ignore_conflicts=True)


def editable_tools(person: Person) -> QuerySet[Capability]:
    return Capability.objects.all() if is_admin(person) else owned_capabilities(person)


def open_suggestions(person: Person) -> QuerySet[SuggestedExample]:
    is_editable = Exists(editable_tools(person).filter(pk=OuterRef("capability")))
    return SuggestedExample.objects.filter(is_editable).exclude(text="")


def may_add_example(person: Person, name: str) -> bool:
    return editable_tools(person).filter(name=name).exists() or _new_tools(person).filter(name=name).exists()


def accept(person: Person, suggestion: SuggestedExample, text: str) -> None:
    """Make a suggestion an example. `text` is its wording as the person has edited it."""
    add_example(person, suggestion.capability.name, text, suggestion.digest)


def dismiss(suggestion: SuggestedExample) -> None:
    SuggestedExample.objects.filter(pk=suggestion.pk).update(text="")


def add_example(person: Person, name: str, text: str, answers: str = "") -> None:
    """Add an example as an ordinary change, with a version and a history entry. A proposed tool stays at its stage.

    `answers` is the digest of the request that the person edited into the example. Raises `InvalidInput`.
    """
    text, author = " ".join(text.split()), Author.of(person)

    def with_example(entry: Document) -> Document:
        return {"examples": [*dict.fromkeys([*entry["examples"], text])]}

    if not 0 < len(text) <= MAX_EXAMPLE_LENGTH:
        raise InvalidInput(Problem("example", f"must have 1 to {MAX_EXAMPLE_LENGTH} characters"))
    with authoring.changing_proposals():
        if row := editable_tools(person).filter(name=name).first():
            if folded(text) not in map(folded, row.examples):
                authoring.reword(author, KINDS["workflows" if row.steps else "capabilities"], row, with_example)
            _mark_answered(row, [answers, digest_of(text)])
        elif (proposal := _new_tools(person).filter(name=name).first()) and proposal.document:
            raise_if_any(authoring.blocking_problems(proposal))
            authoring.save(author, [Item(KINDS["capabilities"], proposal.document | with_example(proposal.document))])
        else:
            raise InvalidInput(Problem("capability", "is not one of yours"))


def _new_tools(person: Person) -> QuerySet[Proposal]:
    """The person's proposed new tools. An admin has none: what an admin saves takes effect unreviewed."""
    own = Proposal.objects.none() if is_admin(person) else own_proposals(person)
    return own.filter(section="capabilities", status__in=Proposal.OPEN, row_id=None)


def _mark_answered(tool: Capability, digests: list[str]) -> None:
    concerned = Exists(SearchedTool.objects.filter(search=OuterRef("pk"), capability=tool))
    RecentSearch.objects.filter(concerned, digest__in=digests).update(answered=True)
    SuggestedExample.objects.filter(capability=tool, digest__in=digests).update(text="")


def digest_of(text: str) -> str:
    """A keyed hash that is the same for requests with the same words."""
    return keyring.digest("suggested example", folded(text).encode())


def draft_examples() -> None:
    """Have the language model draft examples for a few new tools."""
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
