"""The requests that found nothing, as one person may see them."""

from dataclasses import dataclass
from datetime import datetime

from reach_base.triggers import folded
from registry.models import CapabilityVersion, Person
from registry.ownership import visible_capabilities
from registry.roles import sees_everything
from routing.search.models import RecentSearch

# A tool came near if it was among this many best.
NEAR = 3


@dataclass
class Miss:
    """The latest of the requests with the same words."""

    text: str
    last_at: datetime
    agent: str
    trace_id: str
    near: list[str]
    times: int = 0


def misses_for(person: Person, name: str = "") -> list[Miss]:
    """Most frequent first. Owners see only what came near their own tools; `name` narrows it to one tool."""
    firsts = CapabilityVersion.objects.filter(number=1, capability__in=visible_capabilities(person))
    tools = {row[0]: row[1:] for row in firsts.values_list("capability__name", "created_at", "capability__examples")}
    sees_all, found = sees_everything(person), dict[str, Miss]()
    for search in RecentSearch.objects.filter(missed=True).order_by("-at").iterator():
        # A name may have been another team's.
        near = [each for each in search.candidates[:NEAR] if each in tools and tools[each][0] <= search.at]
        key = folded(search.text)
        is_wanted = name in near if name else near or sees_all
        if is_wanted and not any(key in map(folded, tools[each][1]) for each in near):
            found.setdefault(key, Miss(search.text, search.at, search.agent, search.trace_id, near)).times += 1
    return sorted(found.values(), key=lambda miss: -miss.times)
