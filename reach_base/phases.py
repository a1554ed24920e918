"""Lets a driver say where an attempt's time went, without being handed anything to write to."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_spent: ContextVar[dict[str, float] | None] = ContextVar("spent", default=None)


@contextmanager
def recording_into(spent: dict[str, float]) -> Iterator[None]:
    outer = _spent.set(spent)
    try:
        yield
    finally:
        _spent.reset(outer)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """`connect` or `transfer`. The rest of an attempt counts as waiting for the service."""
    start = time.monotonic()
    try:
        yield
    finally:
        if (spent := _spent.get()) is not None:
            spent[name] = spent.get(name, 0.0) + time.monotonic() - start
