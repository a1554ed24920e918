"""Commits the writes of many calls in one transaction, so that they share one wait for the disk.

A write is a list of steps. One that has only `Statement`s joins the writer thread's next batch. If a statement of it
changes no row or fails, the batch goes on without it, and it is made again in a transaction of its own.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db import Error as DatabaseError

from reach_base import event_loop
from reach_base.store.statements import Statement, for_sqlite, release_connection
from reach_base.store.write_watch import note_write

# A function among the steps may use the database in any way.
Step = Statement | Callable[[], object]
# Is told whether the write was committed with its batch.
Waiter = Future[bool] | asyncio.Future[bool]
Batch = list[tuple[Sequence[Statement], Waiter]]

# On PostgreSQL. A row that someone else has locked must not hold up all the calls of a process.
LOCK_TIMEOUT = "200ms"

_waiting: Batch = []
_arrived = threading.Condition(threading.Lock())
_writer: threading.Thread | None = None


def commit(*steps: Step) -> None:
    """Make the steps together, and return once that is durable. Inside a transaction they become a part of it."""
    event_loop.will_block()
    if not connections[DEFAULT_DB_ALIAS].in_atomic_block and _join_batch(steps, batched := Future[bool]()):
        release_connection()
        if batched.result():
            return
    _commit_alone(steps)


async def acommit(*steps: Step) -> None:
    """`commit` for the event loop."""
    batched = asyncio.get_running_loop().create_future()
    if not (_join_batch(steps, batched) and await batched):
        await event_loop.in_thread(_commit_alone, steps)


def _commit_alone(steps: Sequence[Step]) -> None:
    with transaction.atomic():
        for step in steps:
            step.execute() if isinstance(step, Statement) else step()


def _join_batch(steps: Sequence[Any], waiter: Waiter) -> bool:
    global _writer
    if any(map(callable, steps)):
        return False
    note_write()
    with _arrived:
        _waiting.append((steps, waiter))
        _arrived.notify()
        if _writer is None:
            _writer = threading.Thread(target=_write_batches, name="writer", daemon=True)
            _writer.start()
    return True


def _write_batches() -> None:
    while True:
        with _arrived:
            _arrived.wait_for(lambda: _waiting)
            batch = _waiting.copy()
            _waiting.clear()
        waiters = [waiter for _, waiter in batch]
        try:
            committed, error = _commit_batch(batch), None
        except Exception as failure:
            committed, error = set(), failure
        del batch  # Or an idle writer would keep the last calls' values in memory.
        _tell(waiters, committed, error)
        if error or not _waiting:
            with suppress(DatabaseError):
                release_connection()


def _commit_batch(batch: Batch) -> set[Waiter]:
    """Gives the waiters whose writes are in. A failure to begin or to commit is raised, and is everyone's."""
    while batch:
        with transaction.atomic():
            try:
                changed = iter(_execute_all([statement for statements, _ in batch for statement in statements]))
            except Exception:  # Made alone, the write that is at fault gets its error.
                transaction.set_rollback(True)
                break
            outcomes = [set(islice(changed, len(statements))) for statements, _ in batch]
            batch = [write for write, outcome in zip(batch, outcomes, strict=True) if outcome == {True}]
            if {True, False} not in outcomes:
                return {waiter for _, waiter in batch}
            transaction.set_rollback(True)  # One was made only in part.
    return set()


def _execute_all(statements: list[Statement]) -> list[bool]:
    """Whether each changed a row. PostgreSQL is sent them all at once."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        if database.vendor == "sqlite":
            return [database.connection.execute(for_sqlite(sql), values).rowcount > 0 for sql, values, _ in statements]
        with database.connection.cursor() as cursor:
            texts = (cursor.mogrify(sql, values) for sql, values, _ in statements)
            cursor.execute(";".join([f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'", *texts]))
            return [cursor.rowcount > 0 for _ in statements if cursor.nextset()]


def _tell(waiters: list[Waiter], committed: set[Waiter], error: Exception | None) -> None:
    def settle(group: Sequence[Waiter]) -> None:
        for waiter in group:
            if not waiter.cancelled():
                waiter.set_exception(error) if error else waiter.set_result(waiter in committed)

    settle([waiter for waiter in waiters if isinstance(waiter, Future)])
    if on_loop := [waiter for waiter in waiters if isinstance(waiter, asyncio.Future)]:
        with suppress(RuntimeError):  # The loop has closed.
            on_loop[0].get_loop().call_soon_threadsafe(settle, on_loop)
