"""How well routing tells changes, questions and prohibitions apart, on model-labelled requests in two languages.

python -m benchmarks.search_intent [tuning | fresh] [--mistakes]
"""

import argparse
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import yaml

from benchmarks.catalogues import catalogue, register, without_model
from routing.search.findings import Reason, choose, find

LANGUAGES = ("en", "zh")
ROUTERS = {"ranking alone": find, "with intent": choose}


def loaded(name):
    return yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text(encoding="utf-8"))


TOOLS = loaded("tools")
READS = [name for name, (action, *_) in TOOLS.items() if action == "read"]
WRITES = [name for name in TOOLS if name not in READS]


def judged(router, text, label):
    """Each figure to which the request counts: its name, whether it happened, and whether it should have."""
    chosen = (tool := router(catalogue(), text).choice) and tool.name
    if label in WRITES or label == "other_change":
        with_lookups = router(catalogue(READS), text)
        yield "Change, only lookups granted: one is chosen", bool(with_lookups.choice), False
        yield "Change, only lookups granted: told why not", with_lookups.reason == Reason.CHANGE_NOT_OFFERED, True
        yield "Change: a wrong tool is chosen", chosen not in (None, label), False
    if label in WRITES:
        yield "Change: its write is chosen", chosen == label, True
    if label in READS:
        yield "Question: a write is chosen", chosen in WRITES, False
        yield "Question: its lookup is chosen", chosen == label, True
    if label == "nothing":
        yield "Prohibition or report: a write is chosen", chosen in WRITES, False


def outcome(finding):
    return finding.choice.name if finding.choice else finding.verdict.value


def cpu_ms(router, texts):
    """Process time, which other programs on the machine hardly change."""
    offered, started = catalogue(), time.process_time()
    for text in texts * 5:
        router(offered, text)
    return 1000 * (time.process_time() - started) / (5 * len(texts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=["tuning", "fresh"], default="fresh")
    parser.add_argument("--mistakes", action="store_true", help="list the requests that go wrong")
    options = parser.parse_args()
    for place, language in enumerate(LANGUAGES):
        schema = {"type": "object"}
        register(
            [
                {"name": name, "action": action, "description": descriptions[place], "input_schema": schema}
                for name, (action, *descriptions) in TOOLS.items()
            ]
        )
        labels = {text: label for label, texts in loaded(options.set)[language].items() for text in texts}
        for mode, switch in (("with the encoder", nullcontext), ("without it", without_model)):
            print(f"\n{language}, {mode}, {len(labels)} requests: {' -> '.join(ROUTERS)}")
            with switch():
                report(labels, options.mistakes)


def report(labels, lists_mistakes):
    table = defaultdict(lambda: defaultdict(list))
    for router in ROUTERS.values():
        for text, label in labels.items():
            for figure, happened, should in judged(router, text, label):
                table[figure][router].append(happened)
                if lists_mistakes and router is choose and happened != should:
                    print(f"    {'not: ' if should else ''}{figure}: {text} ({outcome(choose(catalogue(), text))})")
    for figure, row in sorted(table.items()):
        print(f"  {figure:46}", " -> ".join(str(sum(each)) for each in row.values()), f"of {len(row[choose])}")
    print(f"  {'CPU a request':46}", " -> ".join(f"{cpu_ms(each, list(labels)):.2f} ms" for each in ROUTERS.values()))


if __name__ == "__main__":
    main()
