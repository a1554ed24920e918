"""How well and how fast search finds tools in four public sets, with the product's own code and defaults.

python -m benchmarks.search [accuracy] [examples] [speed]
"""

import argparse
import math
import platform
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from statistics import fmean

from benchmarks.catalogues import (
    SETS,
    caller,
    catalogue,
    lines,
    register,
    remember_encodings,
    sample,
    with_actions,
    without_model,
)
from registry.manifests.kinds.capabilities import MAX_EXAMPLE_LENGTH
from registry.snapshot import current_snapshot
from routing.search.findings import MAX_RESULTS, Verdict, choose, find
from routing.search.queries import Query, search_tools
from routing.search.ranking.index import indexer, latest_index

TIMED_REQUESTS = 100


def names(finding):
    return [each.tool.name for each in finding.candidates]


def quality(queries, search):
    """Top-1 and recall@12 in percent, over the requests that have a fit."""
    found = [(set(query["relevant"]), search(query)) for query in queries if query["relevant"]]
    first = fmean(bool(listed) and listed[0] in relevant for relevant, listed in found)
    return 100 * first, 100 * fmean(len(relevant & set(listed)) / len(relevant) for relevant, listed in found)


def by_product(query):
    return names(find(catalogue(), query["query"]))


def plain_bm25(tools):
    """The textbook's, over the lower-case words of the name and description."""
    texts = [Counter(re.findall(r"\w+", f"{tool['name']} {tool['description']}".lower())) for tool in tools]
    usual, holders = fmean(text.total() for text in texts), defaultdict(list)
    for tool, text in zip(tools, texts, strict=True):
        for word, count in text.items():
            holders[word].append((tool["name"], count * 2.2 / (count + 1.2 * (0.25 + 0.75 * text.total() / usual))))

    def search(query):
        scores = Counter()
        for found in map(holders.__getitem__, re.findall(r"\w+", query["query"].lower())):
            rarity = math.log(1 + (len(tools) - len(found) + 0.5) / (len(found) + 0.5))
            for name, gain in found:
                scores[name] += rarity * gain
        return [name for name, _ in scores.most_common(MAX_RESULTS)]

    return search


def embeddings_alone(query):
    documents, vectors = latest_index().documents, indexer.vectors
    cosines = vectors.matrix(documents).vectors @ vectors.encoder.encode_request(query["query"]).whole
    return [documents[row].tool.name for row in (-cosines).argsort()[:MAX_RESULTS]]


def routing(queries, find_for):
    """In percent. A choice for a request that nothing fits counts as a wrong one."""
    routed = [(query["relevant"], find_for(query)) for query in queries]
    chosen = [found.choice.name in relevant for relevant, found in routed if found.choice]
    unfit = [found for relevant, found in routed if not relevant]
    fit = [found for relevant, found in routed if relevant]
    return {
        "precision": 100 * fmean(chosen or [0]),
        "routed": 100 * len(chosen) / len(routed),
        "no-fit accepted": 100 * fmean(bool(found.choice) for found in unfit) if unfit else None,
        "no-fit told so": 100 * fmean(found.verdict == Verdict.NO_FIT for found in unfit) if unfit else None,
        "fit told no-fit": 100 * fmean(found.verdict == Verdict.NO_FIT for found in fit),
    }


def shortlists(tools, queries, size):
    """Each request searches a catalogue of its own, which holds its tools."""
    queries = [query for query in queries if query["relevant"]][:300]
    found = {
        query["query"]: find(catalogue(sample(tools, size, query["relevant"], query["query"])), query["query"])
        for query in queries
    }
    shown = fmean(sum(each.document.tokens for each in finding.candidates) for finding in found.values())
    whole = fmean(finding.view.tokens for finding in found.values())
    _, recall = quality(queries, lambda query: names(found[query["query"]]))
    return f"{shown:,.0f} of {whole:,.0f} ({100 - 100 * shown / whole:.1f}% fewer), recall {recall:.1f}"


def accuracy():
    table = defaultdict(dict)

    def add_routing(label, name, router):
        for figure, value in routing(lines(name, "queries"), lambda query: router(catalogue(), query["query"])).items():
            table[f"{label}: {figure}"][name] = value

    for name in SETS:
        tools, queries = lines(name, "tools"), lines(name, "queries")
        register(with_actions(tools))
        for method, search in (("Plain BM25", plain_bm25(tools)), ("Embeddings alone", embeddings_alone)):
            table[method][name] = quality(queries, search)
        for method, mode in (("Without a model", without_model), ("Agent-Reach", nullcontext)):
            with mode():
                table[method][name] = quality(queries, by_product)
                add_routing(method, name, choose)
                add_routing(f"{method}, by ranking alone", name, find)
        for size in (50, min(1000, len(tools))):
            print(f"Tokens at {size:,} tools of {name}: {shortlists(tools, queries, size)}")
        register([tool | {"action": "write"} for tool in tools])
        add_routing("Every tool a write", name, choose)
    print(f"\n{'top-1 / recall@12, or percent':52}", *(f"{name:>13}" for name in (*SETS, "mean")))
    for label, row in table.items():
        numbers = [value for value in row.values() if isinstance(value, float)]
        print(f"{label:52}", *(f"{cell(value):>13}" for value in (*row.values(), fmean(numbers) if numbers else None)))


def cell(value):
    return "-" if value is None else "{:.1f} / {:.1f}".format(*value) if isinstance(value, tuple) else f"{value:.1f}"


def examples():
    tools, queries, given = lines("toole", "tools"), lines("toole", "queries"), defaultdict(list)
    for example in lines("toole", "examples"):
        given[example["relevant"][0]].append(example["query"][:MAX_EXAMPLE_LENGTH])

    def top_ones(chosen, count=10):
        register([tool | {"examples": given[tool["name"]][:count] if tool["name"] in chosen else []} for tool in tools])
        return {query["query"]: by_product(query) for query in queries}

    def scored(found, of):
        own = [query for query in queries if set(query["relevant"]) <= of]
        return quality(own, lambda query: found[query["query"]])

    every = {tool["name"] for tool in tools}
    before = top_ones(())
    print(f"\nToolE with ten examples a tool: {cell(scored(top_ones(every), every))}")
    halves = [set(sample(tools, len(tools) // 2, [], seed)) for seed in range(2)]
    for count in (10, 3, 1):
        changes = []
        for half in [*halves, *(every - each for each in halves)]:
            after = top_ones(half, count)
            changes.append([scored(after, side)[0] - scored(before, side)[0] for side in (half, every - half)])
        gains, costs = zip(*changes, strict=True)
        print(
            f"{count} on half the tools: top-1 {fmean(gains):+.1f} for them, {fmean(costs):+.1f} for the others"
            f" ({min(costs):+.1f} to {max(costs):+.1f} over four halves)"
        )


def speed():
    """The sets together have about 6,000 tools, so some are listed twice under another name."""
    pool = [tool for name in SETS for tool in lines(name, "tools")]
    random.Random(0).shuffle(pool)
    tools = [tool | {"name": f"{tool['name'][:56]}_{number}"} for number, tool in enumerate((pool * 2)[:10_000])]
    texts = [query["query"] for name in SETS for query in lines(name, "queries")[:TIMED_REQUESTS]]
    times = {}
    for size in (1000, 10_000):
        started = time.perf_counter()
        register(tools[:size])
        print(f"\nRegistered and indexed {size:,} tools in {time.perf_counter() - started:.0f} s")
        times[size] = {"Search": median_ms(texts, lambda text: find(catalogue(), text))}
        with without_model():
            times[size]["Lexical path"] = median_ms(texts, lambda text: find(catalogue(), text))
        times[size]["One encoding"] = median_ms(texts, indexer.vectors.encoder.encode_request)
        times[size]["Search, recorded"] = median_ms(
            texts, lambda text: search_tools(current_snapshot(), caller(), Query(text))
        )
    small, large = times.values()
    for label in small:
        ratio = large[label] / small[label]
        print(f"{label:18} {small[label]:6.2f} ms at 1,000, {large[label]:6.2f} ms at 10,000: {ratio:.2f}x")
    print(f"The lexical path at 10,000 is {large['One encoding'] / large['Lexical path']:.1f}x as fast as an encoding")


def median_ms(texts, work):
    times = []
    for text in texts * 3:
        started = time.perf_counter()
        work(text)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main():
    parts = {part.__name__: part for part in (speed, accuracy, examples)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    chosen = parser.parse_args().parts or parts
    print(f"Python {platform.python_version()} on {platform.machine()}")
    for name, part in parts.items():
        if name in chosen:
            if part is not speed:
                remember_encodings()
            part()


if __name__ == "__main__":
    main()
