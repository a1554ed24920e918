"""Keeps a server's search ready, in the background: the words first, then the model and the vectors."""

import logging
import threading
import time
from enum import StrEnum

from django.conf import settings

from reach_base.store.statements import release_connection
from registry.snapshot import Snapshot, current_snapshot
from routing.search.documents import Document
from routing.search.encoders.base import EncoderFailed
from routing.search.encoders.configured import is_wanted, load_encoder
from routing.search.index import index_of, latest_index
from routing.search.vectors import Vectors

logger = logging.getLogger(__name__)

TICK_SECONDS = 1
# A tool that changes during a long first indexing waits no longer than this for its turn.
SLICE_SECONDS = 3
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 5, 600


class Mode(StrEnum):
    INDEXING = "indexing"
    HYBRID = "hybrid"
    LEXICAL = "lexical"


class Indexer:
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
        """For a while, so that an endpoint that hangs does not slow every search."""
        if time.monotonic() < self._retry_at:
            return  # The requests that were under way fail together, and are one failure.
        if not self.problem:
            logger.warning("Search is by words alone. The model %s cannot be used: %s", settings.REACH_ENCODER, error)
        self._pause = min(max(2 * self._pause, FIRST_RETRY_SECONDS), LAST_RETRY_SECONDS)
        self.problem, self._retry_at = str(error), time.monotonic() + self._pause


indexer = Indexer()
