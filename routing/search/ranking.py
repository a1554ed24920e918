"""Orders a caller's tools by how well they fit a request. `benchmarks/search.py` measures every weight here."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from registry.snapshot import CapabilityEntry
from routing.search.documents import Document
from routing.search.encoders.base import RELATED, EncoderFailed, Encoding
from routing.search.index import View
from routing.search.indexer import indexer
from routing.search.lexical import Floats
from routing.search.terms import terms
from routing.search.vectors import Matrix, Vectors

# A few shared words are a hint and many are proof, so their weight grows with their number.
WORDS, WORDS_SQUARED = 0.012, 0.0003
# The token nearest to a tool finds it in a request that asks for several things, where the mean blurs it.
NEAREST_TOKEN = 0.45
# Between equals, a tool from the catalogue's main business beats an oddity. A few tools have no main business.
TYPICALITY, FULL_TYPICALITY_AT = 0.4, 200
# Examples bring a tool nearer to every request, not only to its own. This takes that back.
EXAMPLE_HANDICAP, HALF_HANDICAP_AT, MAX_HANDICAP_AT = 0.18, 4.5, 12
# How many are scored token by token.
FINALISTS = 48


@dataclass(frozen=True)
class Candidate:
    document: Document
    score: float
    # The two parts of it: BM25F, and the cosine, which is 0 without a model.
    words: float
    meaning: float

    @property
    def tool(self) -> CapabilityEntry:
        return self.document.tool


@dataclass(frozen=True)
class Ranking:
    # Best first.
    candidates: list[Candidate]
    hybrid: bool
    term_count: int
    tool_count: int


def rank(view: View, text: str, wanted: Collection[str] = ()) -> Ranking:
    """The best few, and those named in `wanted` wherever they come."""
    asked = list(dict.fromkeys(terms(text)))
    words = view.lexical.scores(asked, view.allowed, len(view.rows))[view.rows]
    scores = words * (WORDS + WORDS_SQUARED * words)
    places = [view.places[name] for name in wanted]
    if model := _model_for(view, text):
        finalists, meaning, scores = _with_meaning(view, *model, scores, places)
    else:
        finalists = _best(scores, places)
        meaning, scores = np.zeros(len(finalists), np.float32), scores[finalists]
    rows = zip(view.rows[finalists].tolist(), scores.tolist(), words[finalists].tolist(), meaning.tolist(), strict=True)
    candidates = [Candidate(view.documents[row], *figures) for row, *figures in rows]
    return Ranking(sorted(candidates, key=lambda each: -each.score), bool(model), len(asked), len(view.rows))


def _model_for(view: View, text: str) -> tuple[Vectors, Matrix, Encoding] | None:
    if (vectors := indexer.vectors) is None:
        return None
    matrix = view.matrix or vectors.matrix(view.documents)
    if 2 * np.count_nonzero(matrix.ready & view.allowed) <= len(view.rows):
        return None
    try:
        return vectors, matrix, vectors.encoder.encode_request(text)
    except EncoderFailed as error:
        indexer.give_up(error)
        return None


def _with_meaning(
    view: View, vectors: Vectors, matrix: Matrix, request: Encoding, by_words: Floats, places: list[int]
) -> tuple[NDArray[np.intp], Floats, Floats]:
    rescaled, ready = vectors.encoder.rescaled, matrix.ready[view.rows]
    whole = rescaled((matrix.vectors @ request.whole)[view.rows])
    counts = np.minimum(matrix.example_counts[view.rows], MAX_HANDICAP_AT)
    examples = counts / (counts + HALF_HANDICAP_AT)
    typical = TYPICALITY * min(len(view.rows) / FULL_TYPICALITY_AT, 1) * _typicality(view, vectors, matrix)
    rest = by_words + typical - EXAMPLE_HANDICAP * (examples - examples.mean())
    finalists = _best(np.where(ready, whole, _likely(by_words, RELATED)) + rest, places)
    meaning = whole[finalists]
    if request.parts is not None:
        nearest = rescaled((matrix.vectors[view.rows[finalists]] @ request.parts.T).max(axis=1))
        # Examples are whole requests, so against them a single token counts for less.
        meaning += NEAREST_TOKEN * (1 - examples[finalists]) * (nearest - meaning)
    if not (known := ready[finalists]).all():
        meaning = np.where(known, meaning, _likely(by_words, meaning[known].max(initial=RELATED))[finalists])
    return finalists, meaning, meaning + rest[finalists]


def _likely(by_words: Floats, best: float) -> Floats:
    """Stands in for a vector that is still to come, so that a new tool is found by its words at once."""
    return by_words * np.float32(best / max(float(by_words.max()), 1e-9))


def _typicality(view: View, vectors: Vectors, matrix: Matrix) -> Floats:
    """Each tool's mean cosine to the caller's other tools, less the average of that."""
    if (kept := view.typicality) is None or kept[1] is not matrix.vectors:
        counted = matrix.ready & view.allowed
        total = matrix.vectors @ (counted.astype(np.float32) @ matrix.vectors)
        means = vectors.encoder.rescaled((total - 1) / max(np.count_nonzero(counted) - 1, 1))
        kept = view.typicality = np.where(counted, means - means[counted].mean(), 0)[view.rows], matrix.vectors
    return kept[0]


def _best(scores: Floats, also: list[int]) -> NDArray[np.intp]:
    """In the order of the tools' names, which then settles ties."""
    some = np.flatnonzero(scores > 0)
    best = some[np.argpartition(scores[some], -FINALISTS)[-FINALISTS:]] if len(some) > FINALISTS else some
    return np.union1d(best, np.array(also, np.intp)) if also else np.sort(best)
