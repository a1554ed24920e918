"""The searchable form of one snapshot. A new one reuses all that the change did not touch."""

import threading
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from registry.models import Capability
from registry.snapshot import CapabilityEntry, Snapshot
from routing.search.documents import Document
from routing.search.lexical import Floats, LexicalIndex, Postings, Vocabulary
from routing.search.listing import Permitted
from routing.search.vectors import Matrix

_SEARCHABLE = (Capability.State.ACTIVE, Capability.State.SHADOW)


class Index:
    """Each tool has one row, here and in every array that ranking makes."""

    def __init__(self, snapshot: Snapshot, previous: "Index | None" = None) -> None:
        self.snapshot = snapshot
        self._vocabulary: Vocabulary = previous._vocabulary if previous else Vocabulary()
        self.documents: list[Document] = []
        self._postings: list[Postings] = []
        for tool in snapshot.capabilities.values():
            if tool.state not in _SEARCHABLE:
                continue
            if previous and (row := previous.rows.get(tool.name)) is not None and previous.documents[row].tool is tool:
                document, postings = previous.documents[row], previous._postings[row]
            else:
                document = Document(tool)
                postings = self._vocabulary.postings(document.weighted_terms())
            self.documents.append(document)
            self._postings.append(postings)
        self.rows: dict[str, int] = {document.tool.name: row for row, document in enumerate(self.documents)}
        self.lexical: LexicalIndex
        if previous and previous.documents == self.documents:
            self.documents, self.lexical = previous.documents, previous.lexical
        else:
            self.lexical = LexicalIndex(self._vocabulary, self._postings)
        self._views: WeakKeyDictionary[Permitted, View] = WeakKeyDictionary()

    def view(self, permitted: Permitted) -> "View":
        if (view := self._views.get(permitted)) is None:
            view = self._views[permitted] = View(self, [self.rows[tool.name] for tool in permitted.tools])
        return view

    def including(self, tool: CapabilityEntry) -> "Index":
        """The index as it would be if the tool were live as it is given. This one does not change."""
        live = {tool.name: replace(tool, state=Capability.State.ACTIVE)}
        source = copy(self)
        source._vocabulary = Vocabulary(self._vocabulary)
        return Index(replace(self.snapshot, capabilities=self.snapshot.capabilities | live), source)


class View:
    """The part of an index that one caller may see."""

    def __init__(self, index: Index, rows: list[int]) -> None:
        self.documents, self.lexical = index.documents, index.lexical
        self.rows = np.array(rows, np.intp)
        self.allowed = np.zeros(len(index.documents), bool)
        self.allowed[self.rows] = True
        self.places = {index.documents[row].tool.name: place for place, row in enumerate(rows)}
        # Its tools' cosine to their mean, and the matrix from which that came.
        self.typicality: tuple[Floats, Floats] | None = None
        # Set only where its documents are not those whose vectors the indexer keeps.
        self.matrix: Matrix | None = None

    @cached_property
    def tokens(self) -> int:
        return sum(self.documents[row].tokens for row in self.rows.tolist())


@dataclass(frozen=True, eq=False)
class Supposed(Permitted):
    """Tools of which some are not live as they are given here. They bring their own index, which no agent searches."""

    view: View


_latest = Index(Snapshot())
_building = threading.Lock()


def latest_index() -> Index:
    return _latest


def index_of(snapshot: Snapshot) -> Index:
    global _latest
    if (index := _latest).snapshot is not snapshot:
        with _building:
            index = _latest = _latest if _latest.snapshot is snapshot else Index(snapshot, _latest)
    return index


def view_of(permitted: Permitted) -> View:
    return permitted.view if isinstance(permitted, Supposed) else index_of(permitted.snapshot).view(permitted)
