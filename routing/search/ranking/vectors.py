"""Each tool's vector: computed once, stored, and held in one matrix for scanning."""

import hashlib
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from django.db import transaction
from numpy.typing import NDArray

from registry.models import Capability
from routing.search.models import ToolVector
from routing.search.ranking.documents import Document
from routing.search.ranking.encoders import Encoder, unit
from routing.search.ranking.lexical import Floats

BATCH = 16
# Of tools that are only tried out, so that the next search in the playground need not encode them again.
MAX_UNSTORED = 500
_IDS_A_READ = 500
_STORED_AS = "<f2"


@dataclass(frozen=True)
class Matrix:
    """The vectors of an index's documents, a row for each."""

    documents: list[Document]
    # All zeros where a vector is still to come.
    vectors: Floats
    ready: NDArray[np.bool_]
    example_counts: Floats


class Vectors:
    """One encoder's vectors of the tools. Any thread may read, and one thread fills it."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._by_digest: dict[bytes, bytes] = {}
        self._unstored: dict[bytes, bytes] = {}
        self._matrix: tuple[dict[bytes, bytes], Matrix] | None = None

    def matrix(self, documents: list[Document]) -> Matrix:
        known, kept = self._by_digest, self._matrix
        if kept and kept[0] is known and kept[1].documents is documents:
            return kept[1]
        matrix = _matrix_of(documents, known)
        self._matrix = known, matrix
        return matrix

    def matrix_with(self, documents: list[Document], unstored: Sequence[Document]) -> Matrix:
        """A matrix that also has tools which are only tried out. Those are encoded now, and nothing is stored."""
        known = self._by_digest | (tried := self._unstored)
        missing = [document for document in unstored if document.digest not in known]
        found = {each.digest: vector for each, vector in zip(missing, self._encode(missing), strict=True)}
        self._unstored = dict([*tried.items(), *found.items()][-MAX_UNSTORED:])
        return _matrix_of(documents, known | found)

    def fill(self, documents: list[Document], seconds: float, stopping: threading.Event | None = None) -> bool:
        """Read or compute what is missing, for about this long. Says whether every tool now has its vector."""
        until = time.monotonic() + seconds
        if not (missing := [document for document in documents if document.digest not in self._by_digest]):
            return True
        found = self._read(missing)
        missing = [document for document in missing if document.digest not in found]
        # So that the servers of a cluster seldom compute the same ones.
        random.shuffle(missing)
        try:
            while missing and time.monotonic() < until and not (stopping and stopping.is_set()):
                found |= self._compute(missing[:BATCH])
                del missing[:BATCH]
        finally:
            known = self._by_digest | found
            self._by_digest = {each.digest: known[each.digest] for each in documents if each.digest in known}
        return not missing

    def _read(self, documents: Sequence[Document]) -> dict[bytes, bytes]:
        wanted = {self._source(document): document for document in documents}
        ids = [document.tool.id for document in documents]
        found: dict[bytes, bytes] = {}
        for at in range(0, len(ids), _IDS_A_READ):
            rows = ToolVector.objects.filter(pk__in=ids[at : at + _IDS_A_READ]).values_list("source", "vector")
            found |= {wanted[source].digest: bytes(vector) for source, vector in rows if source in wanted}
        return found

    def _encode(self, documents: Sequence[Document]) -> Iterator[bytes]:
        if not documents:
            return
        texts = [(document.descriptions(), document.tool.examples) for document in documents]
        encoded = iter(self.encoder.encode([text for own, examples in texts for text in (*own, *examples)]))
        for own, examples in texts:
            # The description counts as much as one example, since examples are worded as requests are.
            described = unit(np.sum([next(encoded) for _ in own], axis=0))
            yield unit(described + sum(next(encoded) for _ in examples)).astype(_STORED_AS).tobytes()

    def _compute(self, documents: Sequence[Document]) -> dict[bytes, bytes]:
        rows = [
            ToolVector(capability_id=document.tool.id, source=self._source(document), vector=vector)
            for document, vector in zip(documents, self._encode(documents), strict=True)
        ]
        with transaction.atomic():
            existing = set(Capability.objects.filter(pk__in=[row.pk for row in rows]).values_list("pk", flat=True))
            kept, columns = [row for row in rows if row.pk in existing], ["source", "vector"]
            ToolVector.objects.bulk_create(kept, update_conflicts=True, unique_fields=["pk"], update_fields=columns)
        return {document.digest: bytes(row.vector) for document, row in zip(documents, rows, strict=True)}

    def _source(self, document: Document) -> str:
        return hashlib.sha256(self.encoder.identity.encode() + document.digest).hexdigest()


def _matrix_of(documents: list[Document], known: dict[bytes, bytes]) -> Matrix:
    stored = [known.get(document.digest) for document in documents]
    blank = bytes(len(next(iter(known.values()), b"\0\0")))
    halves = np.frombuffer(b"".join(each or blank for each in stored), _STORED_AS)
    vectors = halves.reshape(len(documents), len(blank) // 2).astype(np.float32)
    example_counts = np.array([len(document.tool.examples) for document in documents], np.float32)
    return Matrix(documents, vectors, np.array([each is not None for each in stored], bool), example_counts)
