"""How sure a ranking is. `benchmarks/search_calibration.py` fits these weights to public data."""

import math
from dataclasses import dataclass

from routing.search.ranking import Ranking

# "Something fits" means that one of this many does.
CONSIDERED = 5


@dataclass(frozen=True)
class Weights:
    """Of two logistic models, in the order of `signals`."""

    first_is_right: tuple[float, ...]
    something_fits: tuple[float, ...]


HYBRID = Weights(first_is_right=(0,) * 9, something_fits=(0,) * 9)
LEXICAL = Weights(first_is_right=(0,) * 9, something_fits=(0,) * 9)


def signals(ranking: Ranking) -> list[float]:
    first, *others = ranking.candidates
    lead = first.score - max(others[0].score if others else 0, 0)
    next_words = max((each.words for each in others), default=0)
    return [
        1,
        first.meaning,
        first.meaning - max((each.meaning for each in others), default=0),
        math.log1p(first.words),
        math.log1p(first.words) - math.log1p(next_words),
        math.sqrt(max(lead, 0)),
        min(max(lead, 0) / max(first.score, 0.01), 1),
        math.log1p(ranking.term_count),
        math.log(ranking.tool_count),
    ]


def chances(ranking: Ranking) -> tuple[float, float]:
    """That the first candidate is right, and that something fits."""
    if not ranking.candidates:
        return 0, 0
    weights, seen = HYBRID if ranking.hybrid else LEXICAL, signals(ranking)
    right = _logistic(weights.first_is_right, seen)
    return right, max(right, _logistic(weights.something_fits, seen))


def _logistic(weights: tuple[float, ...], seen: list[float]) -> float:
    return (1 + math.tanh(sum(weight * value for weight, value in zip(weights, seen, strict=True)) / 2)) / 2
