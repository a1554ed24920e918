"""Calls with 10,000 capabilities, while one is edited, with a long history, and among probes.

python -m benchmarks.scale [capabilities] [history] [probes] [--cluster] [--seconds 3] [--rounds 5]
"""

import argparse

from benchmarks.scale import capabilities, history, probes
from benchmarks.tables import print_machine

PARTS = {"capabilities": capabilities, "history": history, "probes": probes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--cluster", action="store_true", help="PostgreSQL and Redis instead of the embedded store")
    add("--seconds", type=float, default=3, help="of each run that is compared")
    add("--rounds", type=int, default=5)
    add("--capabilities", type=int, default=10_000)
    add("--rate", type=float, default=50, help="calls a second while a capability is edited")
    add("--entries", type=int, default=1_000_000)
    add("--services", type=int, default=500, help="that are probed")
    add("--intervals", type=int, nargs="+", default=[30, 5], metavar="SECONDS", help="between a service's probes")
    add("--no-encoder", dest="encoder", action="store_false", help="do without the search model")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part named {min(unknown)}")
    print_machine("PostgreSQL and Redis" if options.cluster else "embedded")
    for name in options.parts or PARTS:
        PARTS[name].run(options)


if __name__ == "__main__":
    main()
