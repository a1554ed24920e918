"""Tells whether a piece of work committed any change to the database."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction

_CHANGES_ROWS = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b", re.IGNORECASE)


@dataclass
class Writes:
    committed: bool = False


_watched: ContextVar[Writes | None] = ContextVar("watched writes", default=None)


@contextmanager
def watching_writes() -> Iterator[Writes]:
    """Watch the block's statements. Those that are rolled back, as in a dry run, do not count."""
    writes = Writes()
    previous = _watched.set(writes)
    try:
        with connection.execute_wrapper(_watch):
            yield writes
    finally:
        _watched.reset(previous)


def note_write() -> None:
    """Report a write that another thread or connection makes for this one, which the watcher cannot see."""
    if writes := _watched.get():
        writes.committed = True


def _watch(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
    result = execute(sql, *arguments)
    if _CHANGES_ROWS.match(sql):
        transaction.on_commit(note_write)
    return result
