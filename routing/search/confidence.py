"""How sure a ranking is. `benchmarks/search_calibration.py` fits these weights to public data."""

import math
from dataclasses import dataclass

from routing.search.ranking import Ranking

# "Something fits" means that one of this many does.
CONSIDERED = 5
# The first's log odds against all its rivals come from their scores, in steps of this size.
HYBRID_SPREAD, LEXICAL_SPREAD = 0.08, 0.025
# "None of them" is a rival too, with a score of this many steps.
NO_TOOL = 3
MAX_ODDS = 6


@dataclass(frozen=True)
class Weights:
    """Of two logistic models, in the order of `signals`."""

    first_is_right: tuple[float, ...]
    something_fits: tuple[float, ...]


HYBRID = Weights(first_is_right=(-0.8, 0.49, 5.81, 0.19, -0.83), something_fits=(-0.32, 0.25, 7.22, 0.41, -1.13))
LEXICAL = Weights(first_is_right=(0.5, 0.43, 0.0, 0.38, -0.98), something_fits=(0.85, 0.24, 0.0, 0.64, -1.13))


def signals(ranking: Ranking) -> list[float]:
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
