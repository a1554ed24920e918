"""Fits the weights in `routing/search/ranking/scores.py` to every second request, and tries them on the rest.

python -m benchmarks.search_calibration
"""

import random
from contextlib import nullcontext

import numpy as np

from benchmarks.catalogues import SETS, catalogue, lines, register, remember_encodings, sample, without_model
from routing.search.ranking.index import index_of
from routing.search.ranking.scores import CONSIDERED, rank, signals

# Most agents have far fewer tools than these sets, so each request is also put to a small catalogue.
SMALL_SIZES = (1, 2, 3, 5, 10, 20, 50, 150)
# In this share of those, its own tools are missing.
SHARE_WITHOUT_FIT = 0.2
THRESHOLDS = (0.7, 0.8, 0.85, 0.9)


def observations(name):
    """Rows of: held out, whole catalogue, first is right, something fits, and the signals."""
    tools, chance = lines(name, "tools"), random.Random(name)
    for number, query in enumerate(lines(name, "queries")):
        relevant = query["relevant"]
        others = [tool for tool in tools if tool["name"] not in relevant]
        needed = [] if chance.random() < SHARE_WITHOUT_FIT else relevant
        for names in (None, sample(others, chance.choice(SMALL_SIZES), needed, number)):
            offered = catalogue(names)
            ranking = rank(index_of(offered.snapshot).view(offered), query["query"])
            if right := [each.tool.name in relevant for each in ranking.candidates[:CONSIDERED]]:
                yield [number % 2, names is None, right[0], any(right), *signals(ranking)]


def fitted(sets, outcome):
    """Logistic regression by Newton's method, with each set counting the same."""
    rows = np.concatenate([each[each[:, 0] == 0] for each in sets])
    shares = np.concatenate([np.full(count := int((each[:, 0] == 0).sum()), 1000 / count) for each in sets])
    seen, weights = rows[:, 4:], np.zeros(rows.shape[1] - 4)
    for _ in range(20):
        chances = logistic(seen @ weights)
        slope = seen.T @ (shares * (chances - rows[:, outcome])) + 0.1 * weights
        curve = (seen.T * shares * chances * (1 - chances)) @ seen + 0.1 * np.eye(len(weights))
        weights -= np.linalg.solve(curve, slope)
    return weights.round(2)


def logistic(values):
    return 1 / (1 + np.exp(-values))


def report(label, sets):
    right, fits = fitted(sets, 2), fitted(sets, 3)
    print(f"{label} = Weights(first_is_right={tuple(right.tolist())}, something_fits={tuple(fits.tolist())})")
    for whole in (True, False):
        held_out = [each[(each[:, 0] == 1) & (each[:, 1] == whole)] for each in sets]
        for threshold in THRESHOLDS:
            chosen = [each[logistic(each[:, 4:] @ right) >= threshold] for each in held_out]
            precision = np.mean([each[:, 2].mean() for each in chosen if len(each)])
            routed = np.mean([len(some) / len(every) for some, every in zip(chosen, held_out, strict=True)])
            catalogues = "whole" if whole else "small"
            print(f"  held out, {catalogues} catalogues, at {threshold}: {precision:.1%} right, {routed:.1%} routed")


def main():
    remember_encodings()
    seen = {"HYBRID": [], "LEXICAL": []}
    for name in SETS:
        register(lines(name, "tools"))
        for label, mode in (("HYBRID", nullcontext), ("LEXICAL", without_model)):
            with mode():
                seen[label].append(np.array(list(observations(name)), float))
    for label, sets in seen.items():
        report(label, sets)


if __name__ == "__main__":
    main()
