"""Each entry signs where the chain ended as its process last saw it.

An old head is still a signed one, so whoever puts it back can have the sealer link the later entries again, in any
order. Their anchors then name links that the new chain does not have.
"""

from collections.abc import Iterable
from typing import NamedTuple

from audit.models import ChainHead, Entry

# Links are keyed, so nobody can search for one that starts the same.
LINK_START = 16


class Anchor(NamedTuple):
    chain_id: str
    position: int
    link_start: str

    @classmethod
    def of(cls, entry: Entry) -> "Anchor":
        chain_id, position, link_start = entry.anchor.split(":")
        return cls(chain_id, int(position), link_start)


class LastSeen:
    anchor = ":0:"

    def note(self, head: ChainHead) -> None:
        self.anchor = f"{head.chain_id}:{head.position}:{head.link[:LINK_START]}"


last_seen = LastSeen()


class Anchors:
    """Checks the anchors of some authentic entries, with one query."""

    def __init__(self, entries: Iterable[Entry], chain_id: str) -> None:
        positions = {Anchor.of(entry).position for entry in entries}
        self.links = dict(Entry.objects.filter(position__in=positions).values_list("position", "link"))
        self._chain_id = chain_id

    def hold(self, entry: Entry, position: int) -> bool:
        anchor = Anchor.of(entry)
        if anchor.chain_id and self._chain_id and anchor.chain_id != self._chain_id:
            return True
        # An entry that is not there was pruned, or is reported as missing.
        link = self.links.get(anchor.position, anchor.link_start)
        return anchor.position < position and str(link).startswith(anchor.link_start)
