"""Sets apart what a change would leave as it is, before the write lock is taken.

On SQLite every call waits for that lock, and a manifest of thousands of entries mostly says what is stored already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from registry.author import Author
from registry.kinds import KINDS
from registry.kinds.base import Writing
from registry.models import Configured
from registry.writer import Item


@dataclass
class Comparison:
    """It holds for as long as the registry's version does."""

    to_write: list[Item] = field(default_factory=list)
    in_place: list[tuple[Item, Configured]] = field(default_factory=list)
    # What the author would have been told about those.
    notes: list[str] = field(default_factory=list)


def compare(author: Author, items: Sequence[Item]) -> Comparison:
    comparison = Comparison()
    changing_services: set[str] = set()
    for kind in KINDS.values():
        own = [item for item in items if item.kind is kind]
        documents = [kind.with_defaults(item.document) for item in own]
        existing = kind.existing(documents)
        for item, document in zip(own, documents, strict=True):
            row, trial = existing.get(kind.name_of(document)), Writing(author)
            if (
                row
                and changing_services.isdisjoint(kind.services_in(document))
                and kind.is_in_place(row, document, trial)
            ):
                comparison.in_place.append((item, row))
                comparison.notes += trial.notes
            else:
                comparison.to_write.append(item)
                if kind.section == "services":
                    changing_services.add(document["name"])
    return comparison
