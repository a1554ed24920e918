"""The live tools that a person may find in the console, searched as an agent's are."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from registry.access.ownership import catalogued_capabilities
from registry.models import Capability, Person, Team
from registry.roles import sees_everything
from registry.snapshot import Snapshot
from routing.search.findings import Verdict, find
from routing.search.listing import Permitted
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
        return Catalogue(
            Permitted(self.permitted.snapshot, [each for each in self.permitted.tools if tag in each.tags])
        )


@dataclass(frozen=True)
class _Reader:
    """A person, equal to any other whose catalogue is the same."""

    key: Hashable
    person: Person = field(compare=False)


class _Catalogues:
    """Remembers one snapshot's catalogues, since listing ten thousand tools takes far longer than ranking them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.of = lru_cache(REMEMBERED)(self._of)

    def _of(self, reader: _Reader) -> Catalogue:
        listed = set(catalogued_capabilities(reader.person).order_by().values_list("pk", flat=True))
        tools = self.snapshot.capabilities.values()
        # The database may be newer than the snapshot.
        live = [tool for tool in tools if tool.id in listed and tool.state == Capability.State.ACTIVE]
        return Catalogue(Permitted(self.snapshot, live))


_catalogues = _Catalogues(Snapshot())


def catalogue_of(snapshot: Snapshot, person: Person) -> Catalogue:
    global _catalogues
    if (catalogues := _catalogues).snapshot is not snapshot:
        catalogues = _catalogues = _Catalogues(snapshot)
    teams = Team.objects.filter(group__user=person).values_list("pk", flat=True)
    return catalogues.of(_Reader(None if sees_everything(person) else frozenset(teams), person))
