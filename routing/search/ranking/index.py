"""A snapshot's search index, which reuses the last one, and the job that readies it: words first, then vectors."""

import logging
import threading
import time
from copy import copy
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from django.conf import settings

from reach_base.store.statements import release_connection
from registry.models import Capability
from registry.snapshot import CapabilityEntry, Snapshot, current_snapshot
from routing.search.listing import Permitted
from routing.search.ranking.documents import Document
from routing.search.ranking.encoders import EncoderFailed, is_wanted, load_encoder
from routing.search.ranking.lexical import Floats, LexicalIndex, Postings, Vocabulary
from routing.search.ranking.vectors import Matrix, Vectors

_SEARCHABLE = (Capability.State.ACTIVE, Capability.State.SHADOW)

logger = logging.getLogger(__name__)

TICK_SECONDS = 1
# A tool that changes during a long first indexing is taken up after no longer than this.
SLICE_SECONDS = 3
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 5, 600


class Index:
    """A snapshot's searchable tools. Each has one row, here and in every array that ranking makes."""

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
    """The index of a snapshot, built from the previous one if it is new."""
    global _latest
    if (index := _latest).snapshot is not snapshot:
        with _building:
            index = _latest = _latest if _latest.snapshot is snapshot else Index(snapshot, _latest)
    return index


def view_of(permitted: Permitted) -> View:
    return permitted.view if isinstance(permitted, Supposed) else index_of(permitted.snapshot).view(permitted)


class Mode(StrEnum):
    INDEXING = "indexing"
    HYBRID = "hybrid"
    LEXICAL = "lexical"


class Indexer:
    """Keeps the latest index's vectors complete, and backs off while the model cannot be used."""

    def __init__(self) -> None:
        # Why the model cannot be used now.
        self.problem = ""
        self.stopping = threading.Event()
        self._vectors: Vectors | None = None
        self._complete: list[Document] | None = None
        self._retry_at = self._pause = 0.0

    @property
    def vectors(self) -> Vectors | None:
        return None if self.problem else self._vectors

    def mode(self, snapshot: Snapshot | None) -> Mode:
        if self.problem or not is_wanted():
            return Mode.LEXICAL
        index = latest_index()
        done = index.snapshot is snapshot and index.documents is self._complete
        return Mode.HYBRID if done else Mode.INDEXING

    def catch_up(self) -> None:
        while not self.stopping.is_set() and self.step(self.stopping):
            pass

    def step(self, stopping: threading.Event | None = None) -> bool:
        """Do some of what there is to do, and say whether more is waiting."""
        documents = index_of(current_snapshot()).documents
        if not is_wanted() or time.monotonic() < self._retry_at or (self._complete is documents and not self.problem):
            return False
        release_connection()
        try:
            if self.problem or self._vectors is None:
                encoder = load_encoder(may_download=True)
                if self._vectors is None or self._vectors.encoder.identity != encoder.identity:
                    self._vectors = Vectors(encoder)
            self._complete = documents if self._vectors.fill(documents, SLICE_SECONDS, stopping) else None
        except EncoderFailed as error:
            self.give_up(error)
            return False
        self._vectors.matrix(documents)
        self.problem, self._pause = "", 0
        return self._complete is None

    def give_up(self, error: EncoderFailed) -> None:
        """Search by words alone for a while, so that an endpoint that hangs does not slow every search."""
        if time.monotonic() < self._retry_at:
            return  # The requests that were under way fail together, and are one failure.
        if not self.problem:
            logger.warning("Search is by words alone. The model %s cannot be used: %s", settings.REACH_ENCODER, error)
        self._pause = min(max(2 * self._pause, FIRST_RETRY_SECONDS), LAST_RETRY_SECONDS)
        self.problem, self._retry_at = str(error), time.monotonic() + self._pause


indexer = Indexer()
