"""Scores a caller's tools by how well they fit a request, and works out how sure that ranking is.

`benchmarks/search.py` measures the scores' weights, and `search_calibration.py` beside it fits the confidence's.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from registry.snapshot import CapabilityEntry
from routing.search.ranking.documents import Document
from routing.search.ranking.encoders import RELATED, EncoderFailed, Encoding
from routing.search.ranking.index import View, indexer
from routing.search.ranking.lexical import Floats
from routing.search.ranking.vectors import Matrix, Vectors
from routing.search.terms import terms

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

# "Something fits" means that one of this many does.
CONSIDERED = 5
# The first's log odds against all its rivals come from their scores, in steps of this size.
HYBRID_SPREAD, LEXICAL_SPREAD = 0.08, 0.025
# "None of them" is a rival too, with a score of this many steps.
NO_TOOL = 3
MAX_ODDS = 6
# A lead of this share of the score is hardly one.
TIE = 0.025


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
    """Score a view's tools. Returns the best few, and those named in `wanted` wherever they come."""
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
    """Encode the request, unless the model cannot be used or most of the tools have no vector yet."""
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
    """Add meaning to the scores by words. Returns the finalists' places in the view, their cosines and scores."""
    rescaled, ready = vectors.encoder.rescaled, matrix.ready[view.rows]
    # Not `@`, which wakes a BLAS thread on every core. Those then spin for several times as long as the search takes.
    whole = rescaled(np.vecdot(matrix.vectors, request.whole)[view.rows])
    counts = np.minimum(matrix.example_counts[view.rows], MAX_HANDICAP_AT)
    examples = counts / (counts + HALF_HANDICAP_AT)
    typical = TYPICALITY * min(len(view.rows) / FULL_TYPICALITY_AT, 1) * _typicality(view, vectors, matrix)
    rest = by_words + typical - EXAMPLE_HANDICAP * (examples - examples.mean())
    finalists = _best(np.where(ready, whole, _likely(by_words, RELATED)) + rest, places)
    meaning = whole[finalists]
    if request.parts is not None:
        nearest = rescaled(np.vecdot(matrix.vectors[view.rows[finalists], None], request.parts).max(axis=1))
        # Examples are whole requests, so against them a single token counts for less.
        meaning += NEAREST_TOKEN * (1 - examples[finalists]) * (nearest - meaning)
    if not (known := ready[finalists]).all():
        meaning = np.where(known, meaning, _likely(by_words, meaning[known].max(initial=RELATED))[finalists])
    return finalists, meaning, meaning + rest[finalists]


def _likely(by_words: Floats, best: float) -> Floats:
    """Guess the cosine of a tool whose vector is still to come, so that a new tool is found by its words at once."""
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
    """The places of the best scores, in the order of the tools' names, which then settles ties."""
    some = np.flatnonzero(scores > 0)
    best = some[np.argpartition(scores[some], -FINALISTS)[-FINALISTS:]] if len(some) > FINALISTS else some
    return np.union1d(best, np.array(also, np.intp)) if also else np.sort(best)


@dataclass(frozen=True)
class Weights:
    """The weights of two logistic models, in the order of `signals`."""

    first_is_right: tuple[float, ...]
    something_fits: tuple[float, ...]


HYBRID = Weights(
    first_is_right=(-0.39, 0.49, 5.84, 0.19, -0.81, -0.07), something_fits=(0.14, 0.27, 7.09, 0.39, -1.14, -0.03)
)
LEXICAL = Weights(
    first_is_right=(1.06, 0.39, 0.0, 0.45, -0.94, -0.17), something_fits=(1.3, 0.22, 0.0, 0.69, -1.1, -0.12)
)


def signals(ranking: Ranking) -> list[float]:
    """The features of a ranking from which its confidence is worked out."""
    first, *others = ranking.candidates
    spread = HYBRID_SPREAD if ranking.hybrid else LEXICAL_SPREAD
    rivals = [(score - first.score) / spread for score in (NO_TOOL * spread, *(each.score for each in others))]
    odds = -max(rivals) - math.log(sum(math.exp(each - max(rivals)) for each in rivals))
    return [
        1,
        max(-MAX_ODDS, min(odds, MAX_ODDS)),
        first.meaning,
        first.words / math.sqrt(ranking.term_count or 1),
        math.log1p(ranking.term_count),
        math.log(ranking.tool_count),
    ]


def chances(ranking: Ranking) -> tuple[float, float]:
    """The probabilities that the first candidate is right, and that something fits."""
    if not ranking.candidates:
        return 0, 0
    weights, seen = HYBRID if ranking.hybrid else LEXICAL, signals(ranking)
    right = _logistic(weights.first_is_right, seen)
    return min(right, _apart(ranking)), max(right, _logistic(weights.something_fits, seen))


def _apart(ranking: Ranking) -> float:
    """A cap on the confidence by the first's lead. However well two tools fit, a tie between them is a coin toss."""
    first, second, *_ = [*(max(each.score, 0) for each in ranking.candidates), 0]
    return _logistic((1 / TIE,), [(first - second) / first if first else 0])


def _logistic(weights: tuple[float, ...], seen: list[float]) -> float:
    return (1 + math.tanh(sum(weight * value for weight, value in zip(weights, seen, strict=True)) / 2)) / 2
