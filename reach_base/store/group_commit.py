"""Commits the writes of many calls in one transaction, so that they share one wait for the disk.

A write is a list of steps. One that has only `Statement`s joins the writer thread's next batch. If a statement of it
changes no row or fails, the batch goes on without it, and it is made again in a transaction of its own.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from reach_base import event_loop
from reach_base.batching import Batcher
from reach_base.store.statements import Statement, for_sqlite
from reach_base.store.write_watch import note_write

# A function among the steps may use the database in any way.
Step = Statement | Callable[[], object]

# On PostgreSQL. A row that someone else has locked must not hold up all the calls of a process.
LOCK_TIMEOUT = "200ms"


def commit(*steps: Step) -> None:
    """Make the steps together, and return once that is durable. Inside a transaction they become a part of it."""
    event_loop.will_block()
    if connections[DEFAULT_DB_ALIAS].in_atomic_block or not (_can_join_batch(steps) and _writer.do(steps)):
        _commit_alone(steps)


async def acommit(*steps: Step) -> None:
    """`commit` for the event loop."""
    if not (_can_join_batch(steps) and await _writer.ado(steps)):
        await event_loop.in_thread(_commit_alone, steps)


def _can_join_batch(steps: Sequence[Step]) -> bool:
    if any(map(callable, steps)):
        return False
    note_write()
    return True


def _commit_alone(steps: Sequence[Step]) -> None:
    with transaction.atomic():
        for step in steps:
            step.execute() if isinstance(step, Statement) else step()


def _commit_batch(writes: list[Sequence[Any]]) -> list[bool]:
    """Say of each write whether it is in. A failure to begin or to commit is raised, and is everyone's."""
    batch = dict(enumerate(writes))
    while batch:
        with transaction.atomic():
            try:
                changed = iter(_execute_all([statement for write in batch.values() for statement in write]))
            except Exception:  # Made alone, the write that is at fault gets its error.
                transaction.set_rollback(True)
                break
            outcomes = {index: set(islice(changed, len(write))) for index, write in batch.items()}
            batch = {index: write for index, write in batch.items() if outcomes[index] == {True}}
            if {True, False} not in outcomes.values():
                return [index in batch for index in range(len(writes))]
            transaction.set_rollback(True)  # One was made only in part.
    return [False] * len(writes)


def _execute_all(statements: list[Statement]) -> list[bool]:
    """Say of each statement whether it changed a row. PostgreSQL is sent them all at once."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        if database.vendor == "sqlite":
            return [database.connection.execute(for_sqlite(sql), values).rowcount > 0 for sql, values, _ in statements]
        with database.connection.cursor() as cursor:
            texts = (cursor.mogrify(sql, values) for sql, values, _ in statements)
            cursor.execute(";".join([f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'", *texts]))
            return [cursor.rowcount > 0 for _ in statements if cursor.nextset()]


_writer: Batcher[Sequence[Step], bool] = Batcher("writer", _commit_batch)
