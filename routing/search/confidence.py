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
# A lead of this share of the score is hardly one.
TIE = 0.025


@dataclass(frozen=True)
class Weights:
    """Of two logistic models, in the order of `signals`."""

    first_is_right: tuple[float, ...]
    something_fits: tuple[float, ...]


HYBRID = Weights(
    first_is_right=(-0.39, 0.49, 5.84, 0.19, -0.81, -0.07), something_fits=(0.14, 0.27, 7.09, 0.39, -1.14, -0.03)
)
LEXICAL = Weights(
    first_is_right=(1.06, 0.39, 0.0, 0.45, -0.94, -0.17), something_fits=(1.3, 0.22, 0.0, 0.69, -1.1, -0.12)
)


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
        math.log(ranking.tool_count),
    ]


def chances(ranking: Ranking) -> tuple[float, float]:
    """That the first candidate is right, and that something fits."""
    if not ranking.candidates:
        return 0, 0
    weights, seen = HYBRID if ranking.hybrid else LEXICAL, signals(ranking)
    right = _logistic(weights.first_is_right, seen)
    return min(right, _apart(ranking)), max(right, _logistic(weights.something_fits, seen))


def _apart(ranking: Ranking) -> float:
    """However well two tools fit, a tie between them is a coin toss."""
    first, second, *_ = [*(max(each.score, 0) for each in ranking.candidates), 0]
    return _logistic((1 / TIE,), [(first - second) / first if first else 0])


def _logistic(weights: tuple[float, ...], seen: list[float]) -> float:
    return (1 + math.tanh(sum(weight * value for weight, value in zip(weights, seen, strict=True)) / 2)) / 2
