"""What a process and all its descendants use, read from Linux's /proc."""

import os
import re
from contextlib import suppress
from pathlib import Path

# Places in /proc/PID/stat, counted from the field after the name. The CPU time includes that of ended children.
_PARENT, _CPU, _THREADS, _RESIDENT = 1, slice(11, 15), 17, 21
# A place in /proc/stat.
_STOLEN = 8


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def parent_of(pid):
    return int(_stat(pid)[_PARENT])


def _family(roots):
    everyone = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            everyone[pid] = _stat(pid)
    family = [pid for pid in roots if pid in everyone]
    for member in family:
        family += [pid for pid, stat in everyone.items() if int(stat[_PARENT]) == member]
    return [everyone[pid] for pid in family]


def cpu_seconds(roots):
    return sum(int(ticks) for stat in _family(roots) for ticks in stat[_CPU]) / os.sysconf("SC_CLK_TCK")


def memory_mb(roots):
    return sum(int(stat[_RESIDENT]) for stat in _family(roots)) * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mb(pid):
    """The most that one process has had in memory."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def threads(roots):
    return sum(int(stat[_THREADS]) for stat in _family(roots))


def stolen_seconds():
    """How long a virtual machine's cores have had work to do while their host ran something else."""
    return int(Path("/proc/stat").read_text().split()[_STOLEN]) / os.sysconf("SC_CLK_TCK")
