"""A time axis on which a ten-minute approval leaves room for a 20 ms attempt: long idle stretches are cut short."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

# An idle stretch is cut if it is this many times as long as the average stretch of work, and long enough to notice.
CUT_RATIO = 5
MIN_CUT_SECONDS = 0.25
# In percent of the width: room for a cut's label, and the most that all cuts may take together.
CUT_WIDTH = 14
ALL_CUTS_WIDTH = 42

Stretch = tuple[float, float]


@dataclass(frozen=True)
class Cut:
    left: float
    width: float
    seconds: float


class Axis:
    """Times are in seconds, and places in percent of the width. All that is not cut shares one scale."""

    def __init__(self, whole: Stretch, work: Iterable[Stretch]) -> None:
        busy = _merged(work)
        lengths = [end - start for start, end in busy if end > start]
        longest_idle = max(MIN_CUT_SECONDS, CUT_RATIO * sum(lengths) / max(1, len(lengths)))
        self._times = [whole[0], *(time for stretch in busy for time in stretch), whole[1]]
        # Idle and busy stretches alternate, starting with an idle one.
        stretches = [end - start for start, end in pairwise(self._times)]
        cut = {index for index in range(0, len(stretches), 2) if stretches[index] > longest_idle}
        to_scale = sum(seconds for index, seconds in enumerate(stretches) if index not in cut)
        cuts_width = min(CUT_WIDTH * len(cut), ALL_CUTS_WIDTH) if to_scale else 100
        scale = (100 - cuts_width) / to_scale if to_scale else 0
        self._places = [0.0]
        self.cuts: list[Cut] = []
        for index, seconds in enumerate(stretches):
            width = cuts_width / len(cut) if index in cut else seconds * scale
            if index in cut:
                self.cuts.append(Cut(self._places[-1], width, seconds))
            self._places.append(self._places[-1] + width)

    def place(self, time: float) -> float:
        after = bisect_right(self._times, time)
        if after == len(self._times):
            return self._places[-1]
        (start, end), (left, right) = self._times[after - 1 : after + 1], self._places[after - 1 : after + 1]
        return left + (right - left) * (time - start) / (end - start)


def _merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
