"""Keeps glibc from holding on to memory that has been freed. Other C libraries are left as they are."""

import ctypes
import os
import platform

TRIM_SECONDS = 20
# From malloc.h.
_M_ARENA_MAX = -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def use_one_heap() -> None:
    """Before threads start. Each would get one of many, which all grow to the most that any of its threads needed."""
    if _glibc and "MALLOC_ARENA_MAX" not in os.environ:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def give_back_free_memory() -> None:
    """By itself, glibc returns only what lies at the end of its heap."""
    if _glibc:
        _glibc.malloc_trim(0)
