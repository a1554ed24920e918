"""The registry as an author works on it: an owner's pending proposals lie over what is live."""

from collections.abc import Iterable
from typing import Any

from registry.access.author import Author
from registry.manifests.kinds.base import Document, Kind
from registry.proposals import entries
from registry.proposals.scope import Scope


class Holdings:
    def __init__(self, author: Author) -> None:
        self.scope = Scope(author.person) if author.person and not author.is_admin else None
        self.waiting = self.scope.waiting if self.scope else {}

    def entries(self, kind: Kind[Any], names: Iterable[str]) -> dict[str, Document]:
        """A write replaces the pending proposal of its name, so it has to start from that."""
        keys = [(kind.section, name) for name in names]
        rows, found = entries.live_rows(keys), {}
        for key in keys:
            live = entries.entry_of(kind, rows.get(key))
            if entry := (entries.merged(self.waiting[key], live) if key in self.waiting else None) or live:
                found[key[1]] = entry
        return found

    def is_foreign(self, kind: Kind[Any], name: str, entry: Document | None) -> bool:
        return bool(self.scope and self.scope.is_foreign(kind, name, entry))
