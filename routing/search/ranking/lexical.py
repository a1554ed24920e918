"""BM25F over arrays, so that a search costs what its terms' postings cost and not a step for each tool."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

K1, B = 1.0, 0.75
# Rarity is judged as if there were this many more tools. Or among three tools no word could be telling.
UNSEEN_TOOLS = 100

Floats = NDArray[np.float32]


class Postings(NamedTuple):
    """One tool's terms, as ids, and their weights."""

    terms: NDArray[np.int32]
    weights: Floats


class Vocabulary(dict[str, int]):
    """An id for each term. It only grows, so that an unchanged tool's postings serve every later index."""

    def postings(self, weights: Mapping[str, float]) -> Postings:
        ids = [self.setdefault(term, len(self)) for term in weights]
        return Postings(np.array(ids, np.int32), np.array(list(weights.values()), np.float32))


class LexicalIndex:
    def __init__(self, vocabulary: Vocabulary, tools: Sequence[Postings]) -> None:
        self._vocabulary, self._count = vocabulary, len(tools)
        terms, weights = map(np.concatenate, zip(vocabulary.postings({}), *tools, strict=True))
        rows = np.repeat(np.arange(len(tools)), [len(each.terms) for each in tools])
        lengths = np.bincount(rows, weights, len(tools))
        frequencies = weights / (1 - B + B * lengths / (lengths.mean() if len(rows) else 1))[rows]
        order = np.argsort(terms, kind="stable")
        self._rows = rows[order]
        self._gains = (frequencies * (K1 + 1) / (frequencies + K1))[order].astype(np.float32)
        self._starts: list[int] = np.searchsorted(terms[order], np.arange(len(vocabulary) + 1)).tolist()

    def scores(self, terms: Sequence[str], allowed: NDArray[np.bool_], allowed_count: int) -> Floats:
        """Score every tool. Only allowed ones count towards a term's rarity, so scores tell nothing of the others."""
        known = (self._vocabulary.get(term, len(self._starts)) for term in terms)
        spans = [slice(*self._starts[each : each + 2]) for each in known if each + 1 < len(self._starts)]
        if not (spans := [span for span in spans if span.stop > span.start]):
            return np.zeros(self._count, np.float32)
        rows = np.concatenate([self._rows[span] for span in spans])
        sizes = np.array([span.stop - span.start for span in spans])
        holders = np.add.reduceat(allowed[rows], np.cumsum(sizes) - sizes, dtype=np.int32)
        rarity = np.log1p((allowed_count + UNSEEN_TOOLS - holders + 0.5) / (holders + 0.5))
        gains = np.concatenate([self._gains[span] for span in spans]) * np.repeat(rarity, sizes)
        return np.bincount(rows, gains, self._count).astype(np.float32)
