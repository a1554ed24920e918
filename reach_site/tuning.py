"""Sets up a process that runs for long, a server or a worker: its memory, open files and database connections."""

import ctypes
import os
import platform
import resource
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import connections

TRIM_SECONDS = 20
# From malloc.h.
_M_ARENA_MAX = -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def use_one_heap() -> None:
    """Have all threads share one of glibc's heaps, as each of several would grow to its own peak. Call it first."""
    if _glibc and "MALLOC_ARENA_MAX" not in os.environ:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def give_back_free_memory() -> None:
    """Return freed memory to the system. By itself, glibc returns only what lies at the end of its heap."""
    if _glibc:
        _glibc.malloc_trim(0)


def allow_many_files() -> None:
    """Raise the limit on open files. A call in flight takes two sockets or more, and the limit is often 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * settings.REACH_MAX_CALLS
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))


def limit_idle_transactions() -> None:
    """Have PostgreSQL end a transaction that this process leaves idle, as when it freezes or loses its network.

    Its locks would otherwise stall every other process. Not for commands, some of which keep a transaction for long.
    """
    if settings.REACH_CLUSTER:
        from reach_site.postgres.base import IdleLimitedConnection

        database: Any = connections["default"]
        database.settings_dict["OPTIONS"]["pool"]["connection_class"] = IdleLimitedConnection
        database.close_pool()
