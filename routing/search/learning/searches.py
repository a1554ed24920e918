"""Learns from the history's searches: how many there were, which found nothing, and which led to a call that worked."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from audit.models import Entry
from reach_base.redaction.secrets import MASK
from reach_base.redaction.sensitive_fields import takes_secrets
from reach_base.store import statements
from registry.models import Capability, CapabilityVersion
from registry.proposals.entries import batches
from routing.search.learning.examples import digest_of, suggest
from routing.search.models import RecentSearch, SearchedTool, SearchTally, SuggestedExample

# A call that comes later than this is about something else.
FOLLOWS_WITHIN = timedelta(minutes=10)
KEPT_FOR = timedelta(days=30)
# Of the searches outside a call's trace, only the newest are looked at.
LOOKED_AT = 200
MAX_MISSES = 20_000
# For each tool, of the searches that found it and of those that put another first. A busy tool displaces no other's.
MAX_FOLLOWED = 100
# A tool came near if it was among this many best.
NEAR = 3

_MISSED = ("no_fit", "unsure")
_ANY_SEARCH_SINCE = "SELECT 1 FROM search_recentsearch WHERE missed IN (FALSE, TRUE) AND at > %s LIMIT 1"

# Stored rows refer to these by index, and one past the end is "slower".
SEARCH_LATENCY_BOUNDS_MS = (2, 5, 10, 25, 50, 100, 250, 1000, 2500, 10_000)


def learn_from(entries: list[Entry]) -> None:
    """Keep a batch's searches, and pair its successful calls with the searches that led to them."""
    if searches := [entry for entry in entries if entry.kind == Entry.Kind.SEARCH and not entry.erasure_mac]:
        recent = RecentSearch.objects.bulk_create(filter(None, map(_recent, searches)), ignore_conflicts=True)
        SearchedTool.objects.bulk_create(_near_misses([each for each in recent if each.missed]), ignore_conflicts=True)
    if calls := [entry for entry in entries if entry.kind == Entry.Kind.CALL and entry.status == "success"]:
        _pair(calls)


def forget_erased(entry_ids: list[int]) -> None:
    _delete(RecentSearch.objects.filter(entry_id__in=entry_ids))
    SuggestedExample.objects.filter(entry_id__in=entry_ids).delete()


def forget_pruned(position: int) -> None:
    going = Entry.objects.filter(position__lte=position, kind=Entry.Kind.SEARCH).values("pk")
    _delete(RecentSearch.objects.filter(entry_id__in=going))
    SuggestedExample.objects.filter(entry_id__in=going).exclude(text="").delete()


def prune_searches() -> None:
    """Delete the searches and suggestions that are too old or too many."""
    now, misses = timezone.now(), RecentSearch.objects.filter(missed=True)
    _delete(RecentSearch.objects.filter(missed=False, at__lt=now - KEPT_FOR))
    _trim_followed()
    of_a_tool = Exists(SearchedTool.objects.filter(search=OuterRef("pk")))
    RecentSearch.objects.filter(~of_a_tool, missed=False, at__lt=now - FOLLOWS_WITHIN).delete()
    oldest = max([now - KEPT_FOR, *misses.order_by("-at").values_list("at", flat=True)[MAX_MISSES:][:1]])
    _delete(misses.filter(at__lt=oldest))
    SuggestedExample.objects.filter(at__lt=now - KEPT_FOR).exclude(text="").delete()


def _delete(searches: QuerySet[RecentSearch]) -> None:
    with transaction.atomic():
        SearchedTool.objects.filter(search__in=searches).delete()
        searches.delete()


def _trim_followed() -> None:
    groups = SearchedTool.objects.exclude(outcome=SearchedTool.Outcome.MISSED).values("capability", "outcome")
    for group in list(groups.annotate(count=Count("*")).filter(count__gt=MAX_FOLLOWED)):
        own = SearchedTool.objects.filter(capability=group["capability"], outcome=group["outcome"])
        own.filter(search__lte=own.order_by("-search_id").values("search")[MAX_FOLLOWED : MAX_FOLLOWED + 1]).delete()


def _recent(entry: Entry) -> RecentSearch | None:
    text = entry.summary.get("query")
    text = text["shortened"] if isinstance(text, dict) else text
    if not text or text == MASK:
        return None
    same = {name: getattr(entry, name) for name in ("at", "agent", "user", "trace_id")}
    result = {"candidates": entry.detail["candidates"], "missed": entry.status in _MISSED}
    return RecentSearch(entry_id=entry.pk, text=text, digest=digest_of(text), **result, **same)


def _near_misses(misses: list[RecentSearch]) -> Iterator[SearchedTool]:
    """Link each search that found nothing to the tools that came nearest."""
    tools: dict[str, tuple[Any, ...]] = {}
    for names in batches(list({name for search in misses for name in search.candidates[:NEAR]})):
        firsts = CapabilityVersion.objects.filter(number=1, capability__name__in=names)
        tools |= {row[0]: row[1:] for row in firsts.values_list("capability__name", "capability", "created_at")}
    for search in misses:
        for place, name in enumerate(search.candidates[:NEAR], 1):
            # The name may have been another team's then.
            if name in tools and tools[name][1] <= search.at:
                missed = SearchedTool.Outcome.MISSED
                yield SearchedTool(search=search, capability_id=tools[name][0], outcome=missed, place=place)


def _pair(calls: list[Entry]) -> None:
    """Pair each call with the latest search that offered its tool, in its trace or else by its agent and user."""
    since = min(call.at for call in calls) - FOLLOWS_WITHIN
    # Most batches have no search before them, and this finds that out in a fraction of the time of the query below.
    if not statements.first_value(_ANY_SEARCH_SINCE, [connection.ops.adapt_datetimefield_value(since)]):
        return
    # An agent often looks something up before it calls the tool that it searched for.
    outranked = SearchedTool.objects.filter(outcome=SearchedTool.Outcome.OUTRANKED)
    is_open = Q(followed=False) | Exists(outranked.filter(search=OuterRef("pk")))
    # Naming both outcomes lets the index serve.
    recent = RecentSearch.objects.filter(is_open, missed__in=(False, True), at__gt=since).order_by("-pk")
    if not (searches := list(recent.filter(agent__in={call.agent for call in calls})[:LOOKED_AT])):
        return
    if len(searches) == LOOKED_AT:
        searches += recent.filter(trace_id__in={call.trace_id for call in calls}, pk__lt=searches[-1].pk)[:LOOKED_AT]
    for call in calls:
        before = [
            each
            for each in searches
            if (each.agent, each.user) == (call.agent, call.user)
            and call.at - FOLLOWS_WITHIN < each.at <= call.at
            and call.capability in each.candidates[: 1 if each.followed else None]
        ]
        if search := max(before, key=lambda each: (each.trace_id == call.trace_id, each.pk), default=None):
            if search.followed:
                outranked.filter(search=search).delete()
            else:
                search.followed = True
                search.save(update_fields=["followed"])
                suggest(call.capability, search.text, search.entry_id)
            _note_call(search, call.capability)
            if call.capability == search.candidates[0]:
                searches.remove(search)


def _note_call(search: RecentSearch, name: str) -> None:
    tools = Capability.objects.filter(name=name, versions__number=1, versions__created_at__lte=search.at)
    # However low the tool ranked, the request led to a call of it, and so may hold its secret.
    if (tool := tools.values_list("pk", "input_schema").first()) and not takes_secrets(tool[1]):
        place = search.candidates.index(name) + 1
        outcome = SearchedTool.Outcome.FOUND if place == 1 else SearchedTool.Outcome.OUTRANKED
        row = SearchedTool(search=search, capability_id=tool[0], outcome=outcome, place=place)
        SearchedTool.objects.bulk_create([row], ignore_conflicts=True)


def count_searches(entries: list[Entry]) -> None:
    """Add a batch's searches to the tallies behind the metrics."""
    sums: defaultdict[tuple[str, str, str, int], Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry.kind == Entry.Kind.SEARCH:
            detail, ms = entry.detail, entry.duration_ms or 0
            key = detail["via"], detail["strategy"], entry.status, bisect_left(SEARCH_LATENCY_BOUNDS_MS, ms)
            tokens = {name: detail[name] for name in ("shown_tokens", "whole_list_tokens")}
            sums[key].update(searches=1, total_ms=ms, **tokens)
    for (via, strategy, verdict, bucket), added in sums.items():
        row, _ = SearchTally.objects.get_or_create(via=via, strategy=strategy, verdict=verdict, latency_bucket=bucket)
        SearchTally.objects.filter(pk=row.pk).update(**{name: F(name) + more for name, more in added.items()})
