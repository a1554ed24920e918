"""Agent-Reach beside its peers and its last release, in turn against the same local service. It ends with each target.

python -m benchmarks.peers [embedded] [cluster] [broker] [sql] [crowd] [--rounds 3] [--seconds 2]
python -m benchmarks.peers embedded --contestants rest fastmcp --rows 0x20 --rounds 1
"""

import argparse
import time
import traceback
from pathlib import Path

import pytest

from benchmarks.peers import crowd, environments, parts, report
from benchmarks.peers.report import NAMES, Row
from benchmarks.processes import stolen_seconds
from benchmarks.tables import print_machine, progress
from tests.support.mcp import MODERN, REVISIONS

ALL_PARTS = [*parts.PARTS, "crowd"]
USUAL = ["rest", "mcp", "earlier", "fastmcp", "toolbox"]


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(ALL_PARTS)}; by default all")
    add("--contestants", nargs="+", choices=USUAL, default=USUAL, help="run only these")
    add("--contextforge", action="store_true", help="add ContextForge to the parts embedded and cluster")
    add("--against", type=Path, metavar="CHECKOUT", help=f"for broker; by default an export of {environments.RELEASE}")
    add("--rows", nargs="+", type=Row.parse, metavar="MSxCONNECTIONS", help="such as 35x20, 0x20w (writes), 0xsteady")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=2, help="of each run; a steady one takes twice that")
    add("--rate", type=float, default=100, help="the most calls a second in a steady run")
    add("--crowd", type=int, default=1000, help="simultaneous calls")
    add("--crowd-cluster", action="store_true", help="run the part crowd on PostgreSQL and Redis")
    add("--revision", choices=REVISIONS, default=MODERN, help="of MCP")
    add("--no-encoder", dest="encoder", action="store_false", help="do without Agent-Reach's search model")
    add("--python312", default="python3.12", metavar="PROGRAM", help="for ContextForge")
    options = parser.parse_args()
    options.parts = options.parts or ALL_PARTS
    if unknown := set(options.parts) - set(ALL_PARTS):
        parser.error(f"there is no part named {min(unknown)}")
    if any(row.is_sql != (part == "sql") for row in options.rows or () for part in options.parts):
        parser.error("name the parts that --rows is for: sql takes rows such as sqlx20, and only sql does")
    if options.against and not (options.against / "manage.py").exists():
        parser.error(f"{options.against} is not a checkout of Agent-Reach")
    if options.contextforge:
        options.contestants = [*options.contestants, "contextforge"]
    return options


def main():
    options = read_options()
    versions = [
        f"{NAMES[name]} {environments.locked_version(name)}" for name in options.contestants if name in parts.PEERS
    ]
    print_machine(f"MCP {options.revision}", *versions)
    measures, notes, failed = {}, [], []
    for name in options.parts:
        started, stolen = time.monotonic(), stolen_seconds()
        try:
            measures[name] = crowd.run(options) if name == "crowd" else parts.run(parts.PARTS[name], options, notes)
        except pytest.skip.Exception as reason:
            # The tests' helpers report a missing PostgreSQL or Redis in this way.
            notes.append(f"The part {name} is skipped, because {reason}.")
        except (Exception, SystemExit):
            # The other parts' minutes are not thrown away.
            traceback.print_exc()
            failed.append(name)
        seconds, stolen = time.monotonic() - started, stolen_seconds() - stolen
        progress(f"The part {name} took {seconds:.0f} s. The machine's host withheld {stolen:.0f} s of CPU time.")
    print("\n## Targets")
    report.print_targets(measures)
    for note in notes:
        print(f"\n{note}")
    if failed:
        raise SystemExit(f"These parts failed, for the reasons above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
