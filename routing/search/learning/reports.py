"""The requests that found a tool, missed it or put another first, as one person may see them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count, Exists, Max, OuterRef, QuerySet

from reach_base.text.triggers import folded
from registry.access.ownership import catalogued_capabilities, visible_capabilities
from registry.models import Capability, Person
from registry.roles import sees_everything
from routing.search.models import RecentSearch, SearchedTool

Outcome = SearchedTool.Outcome
# A tool's home page sums up this many of its latest searches of each outcome.
LATEST = 100


@dataclass(frozen=True)
class Request:
    """The latest of the requests with the same words."""

    text: str
    digest: str
    times: int
    last_at: datetime
    agent: str
    trace_id: str
    # The tools that came near or the one that was called, each with its place. Only those that the person may see.
    places: dict[str, int]
    # The tool that came first. Empty if the person may not know of it.
    first: str


def grouped_searches(person: Person, outcome: Outcome, name: str = "") -> QuerySet[RecentSearch, Any]:
    """A row for each wording, most frequent first, for `requests_in`: of the tool `name`, or of an owner's own."""
    if outcome == Outcome.MISSED and not name and sees_everything(person):
        return _grouped(RecentSearch.objects.filter(missed=True), outcome)
    links, tools = SearchedTool.objects.filter(outcome=outcome), visible_capabilities(person)
    if name:
        links = links.filter(capability__in=tools.filter(name=name))
    elif not sees_everything(person):
        links = links.filter(Exists(tools.filter(pk=OuterRef("capability"))))
    return _grouped(RecentSearch.objects.filter(pk__in=links.values("search")), outcome)


def latest_requests(person: Person, tool: Capability, outcome: Outcome, limit: int) -> list[Request]:
    """The most frequent among a tool's latest requests. The caller checks that the person may see the tool."""
    links = SearchedTool.objects.filter(capability=tool, outcome=outcome).order_by("-search_id")
    searches = RecentSearch.objects.filter(pk__in=links.values("search")[:LATEST])
    return requests_in(person, outcome, _grouped(searches, outcome)[: 2 * limit])[:limit]


def requests_in(person: Person, outcome: Outcome, groups: Iterable[dict[str, Any]]) -> list[Request]:
    """The requests behind some groups, less failed ones that have since become an example of their tool."""
    if not (times := {group["latest"]: group["times"] for group in groups}):
        return []
    searches = RecentSearch.objects.in_bulk(times)
    links = list(SearchedTool.objects.filter(search__in=times, outcome=outcome).order_by("place"))
    names = {name for search in searches.values() for name in search.candidates[:1]}
    visible = visible_capabilities(person).only("name", "examples")
    tools = visible.in_bulk({link.capability_id for link in links})
    known = (rows.filter(name__in=names) for rows in (visible, catalogued_capabilities(person)))
    firsts = {name for rows in known for name in rows.values_list("name", flat=True)}
    found = []
    for search in (searches[pk] for pk in times if pk in searches):
        linked = (each for each in links if each.search_id == search.pk)
        own = {tools[each.capability_id]: each.place for each in linked if each.capability_id in tools}
        examples = {folded(example) for tool in own for example in tool.examples}
        if outcome == Outcome.FOUND or folded(search.text) not in examples:
            first = next((name for name in search.candidates[:1] if name in firsts), "")
            places = {tool.name: place for tool, place in own.items()}
            seen = (search.at, search.agent, search.trace_id)
            found.append(Request(search.text, search.digest, times[search.pk], *seen, places, first))
    return found


def _grouped(searches: QuerySet[RecentSearch], outcome: Outcome) -> QuerySet[RecentSearch, Any]:
    shown = searches if outcome == Outcome.FOUND else searches.filter(answered=False)
    return shown.values("digest").annotate(times=Count("*"), latest=Max("pk")).order_by("-times", "-latest")
