"""The live tools that a person may find in the console, searched as an agent's are."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from registry.access.ownership import catalogued_capabilities
from registry.models import Capability, Person, Team
from registry.roles import sees_everything
from registry.snapshot import Snapshot
from routing.search.findings import Verdict, find
from routing.search.listing import CacheKey, Permitted
from routing.search.ranking.scores import FINALISTS

REMEMBERED = 32


@dataclass(frozen=True)
class Matches:
    names: list[str]
    # Whether nothing fits, and these are only the nearest in meaning.
    are_remote: bool = False


class Catalogue:
    """One person's tools. Only these count towards a score, so a search tells nothing of those that are hidden."""

    def __init__(self, permitted: Permitted) -> None:
        self.permitted = permitted
        self.names = [tool.name for tool in permitted.tools]
        self.tagged = lru_cache(REMEMBERED)(self._tagged)

    @cached_property
    def tags(self) -> list[tuple[str, int]]:
        """The tags, each with the number of tools that have it, commonest first."""
        return Counter(tag for tool in self.permitted.tools for tag in dict.fromkeys(tool.tags)).most_common()

    def search(self, text: str) -> Matches:
        """The best tools, best first, and then any others whose names contain the text, such as half a name."""
        finding, part = find(self.permitted, text, FINALISTS), text.lower()
        named = [name for name in self.names if part in name.lower()]
        ranked = [each.tool.name for each in finding.candidates]
        # The model finds something near to any text at all.
        if finding.verdict == Verdict.NO_FIT and not any(each.words for each in finding.candidates):
            return Matches(named) if named else Matches(ranked, are_remote=True)
        return Matches(list(dict.fromkeys([*ranked, *named])))

    def _tagged(self, tag: str) -> "Catalogue":
        tools = [each for each in self.permitted.tools if tag in each.tags]
        return Catalogue(Permitted(self.permitted.snapshot, tools))


def catalogue_of(snapshot: Snapshot, person: Person) -> Catalogue:
    """Shared by people of the same teams, since listing ten thousand tools takes far longer than ranking them."""
    teams = Team.objects.filter(group__user=person).values_list("pk", flat=True)
    reader = CacheKey(None if sees_everything(person) else frozenset(teams), person)
    return _catalogues_of(CacheKey(id(snapshot), snapshot))(reader)


@lru_cache(maxsize=1)
def _catalogues_of(snapshot: CacheKey[Snapshot]) -> Callable[[CacheKey[Person]], Catalogue]:
    @lru_cache(REMEMBERED)
    def catalogue(reader: CacheKey[Person]) -> Catalogue:
        listed = set(catalogued_capabilities(reader.subject).order_by().values_list("pk", flat=True))
        tools = snapshot.subject.capabilities.values()
        # The database may be newer than the snapshot.
        live = [tool for tool in tools if tool.id in listed and tool.state == Capability.State.ACTIVE]
        return Catalogue(Permitted(snapshot.subject, live))

    return catalogue
