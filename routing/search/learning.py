"""Learns from the history: which requests found nothing, and which led to a call that worked."""

from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from audit.models import Entry
from reach_base.redaction import MASK
from routing.search.models import RecentSearch, SuggestedExample
from routing.search.suggestions import suggest

# A call that comes later than this is about something else.
FOLLOWS_WITHIN = timedelta(minutes=10)
KEPT_FOR = timedelta(days=30)
# Of the searches outside a call's trace, only the newest are looked at.
LOOKED_AT = 200
MAX_MISSES = 20_000

_MISSED = ("no_fit", "unsure")


def learn_from(entries: list[Entry]) -> None:
    searches = [entry for entry in entries if entry.kind == Entry.Kind.SEARCH and not entry.erasure_mac]
    RecentSearch.objects.bulk_create(filter(None, map(_recent, searches)), ignore_conflicts=True)
    if calls := [entry for entry in entries if entry.kind == Entry.Kind.CALL and entry.status == "success"]:
        _pair(calls)


def forget_erased(entry_ids: list[int], **_: Any) -> None:
    for model in (RecentSearch, SuggestedExample):
        model.objects.filter(entry_id__in=entry_ids).delete()


def forget_pruned(position: int, **_: Any) -> None:
    going = Entry.objects.filter(position__lte=position, kind=Entry.Kind.SEARCH).values("pk")
    RecentSearch.objects.filter(entry_id__in=going).delete()
    SuggestedExample.objects.filter(entry_id__in=going).exclude(text="").delete()


def prune_searches() -> None:
    now, misses = timezone.now(), RecentSearch.objects.filter(missed=True)
    RecentSearch.objects.filter(missed=False, at__lt=now - FOLLOWS_WITHIN).delete()
    misses.filter(
        at__lt=max([now - KEPT_FOR, *misses.order_by("-at").values_list("at", flat=True)[MAX_MISSES:][:1]])
    ).delete()
    SuggestedExample.objects.filter(at__lt=now - KEPT_FOR).exclude(text="").delete()


def _recent(entry: Entry) -> RecentSearch | None:
    text = entry.summary.get("query")
    text = text["shortened"] if isinstance(text, dict) else text
    if not text or text == MASK:
        return None
    same = {name: getattr(entry, name) for name in ("at", "agent", "user", "trace_id")}
    candidates = entry.detail["candidates"]
    return RecentSearch(entry_id=entry.pk, text=text, candidates=candidates, missed=entry.status in _MISSED, **same)


def _pair(calls: list[Entry]) -> None:
    """Each call goes with the latest search that offered its tool, in its trace or else by its agent and user."""
    since = min(call.at for call in calls) - FOLLOWS_WITHIN
    # Naming both outcomes lets the index serve.
    recent = RecentSearch.objects.filter(Q(missed__in=(False, True)), at__gt=since, followed=False).order_by("-pk")
    if not (searches := list(recent.filter(agent__in={call.agent for call in calls})[:LOOKED_AT])):
        return
    if len(searches) == LOOKED_AT:
        searches += recent.filter(trace_id__in={call.trace_id for call in calls}, pk__lt=searches[-1].pk)[:LOOKED_AT]
    for call in calls:
        before = [
            each
            for each in searches
            if (each.agent, each.user, each.followed) == (call.agent, call.user, False)
            and call.at - FOLLOWS_WITHIN < each.at <= call.at
            and call.capability in each.candidates
        ]
        if search := max(before, key=lambda each: (each.trace_id == call.trace_id, each.pk), default=None):
            search.followed = True
            search.save(update_fields=["followed"])
            suggest(call.capability, search.text, search.entry_id)
