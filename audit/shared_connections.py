"""A few SQLite connections that the threads of calls share.

With one for each thread, each would parse the schema, prepare every statement, and lose its cache of pages whenever
another wrote. A thousand calls would also keep two thousand files open.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

T = TypeVar("T")

_idle_readers: list[BaseDatabaseWrapper] = []


def can_stand_in_for(own: BaseDatabaseWrapper) -> bool:
    return own.vendor == "sqlite" and not own.in_atomic_block


def read(work: Callable[[BaseDatabaseWrapper], T]) -> T:
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = _new()
    try:
        return work(reader)
    finally:
        _idle_readers.append(reader)


@cache
def writer() -> BaseDatabaseWrapper:
    """For whichever thread leads a group commit."""
    return _new()


def _new() -> BaseDatabaseWrapper:
    connection = connections.create_connection(DEFAULT_DB_ALIAS)
    connection.inc_thread_sharing()
    return connection
