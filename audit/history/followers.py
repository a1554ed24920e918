"""Seals new entries and hands them to the *followers*, which derive the search index, statistics and the like.

One transaction reads a batch, checks and seals it, and gives it to every follower that is waiting at that position.
A follower that is further back, because it is new or failed or something else sealed meanwhile, has its batch read
and checked again.
"""

import logging
import time
from collections.abc import Callable, Collection

from django.db import transaction

from audit.history import chain, sealing
from audit.models import Entry
from reach_base.store import statements

logger = logging.getLogger(__name__)

KEEP_UP_SECONDS = 1
# A follower that failed will probably fail again, and should not fill the log meanwhile.
RETRY_SECONDS = 15

# A batch holds up calls: on SQLite by the write lock, and anywhere by the interpreter's. So a server splits what is
# waiting into about this many batches, with a pause after each in which the calls that waited can finish.
BATCHES = 20
PAUSE_SECONDS = 0.01
# Fewer entries than this are not worth a transaction.
SMALLEST_BATCH = 20
BATCH = 100

_COUNT_UNSEALED = 'SELECT count(*) FROM (SELECT 1 FROM audit_entry WHERE "position" IS NULL LIMIT %s) AS waiting'
_POSITIONS = f'SELECT name, "position" FROM audit_follower WHERE "position" BETWEEN 0 AND {chain.MAX_POSITION}'
_SAVE_POSITIONS = """
    INSERT INTO audit_follower (name, "position") VALUES {rows}
    ON CONFLICT (name) DO UPDATE SET "position" = excluded."position"
"""

# The followers by name. Set in `reach_site.wiring`. Each is called with every batch of sealed entries, once and in
# order, in the transaction that moves its cursor, in any one process. If it raises, it gets the batch again later.
functions: dict[str, Callable[[list[Entry]], object]] = {}
# Entries that were altered, forged or copied are left out. A follower that is also named here is given their ids.
for_unsound: dict[str, Callable[[list[int]], object]] = {}
_retry_at: dict[str, float] = {}


def catch_up(*needed: str) -> None:
    """Seal, and bring every follower up to date. Then raises if any of `needed` failed, which by default is all."""
    for name, error in _run(list(functions), BATCH).items():
        if name in needed or not needed:
            raise error


def keep_up() -> None:
    """The periodic job: seal and follow in small batches, and log the followers that fail."""
    due = [name for name in functions if _retry_at.get(name, 0) <= time.monotonic()]
    waiting = statements.first_value(_COUNT_UNSEALED, [BATCH * BATCHES]) + _backlog(due)
    size = min(BATCH, max(SMALLEST_BATCH, waiting // BATCHES))
    for name, error in _run(due, size, PAUSE_SECONDS).items():
        _retry_at[name] = time.monotonic() + RETRY_SECONDS
        logger.error("The history's follower '%s' failed, and will be tried again", name, exc_info=error)


def slowest_position() -> int | None:
    """How far every follower has come, or None if there are no followers."""
    return min(_positions(functions).values(), default=None)


def _run(names: list[str], size: int, pause: float = 0) -> dict[str, Exception]:
    """Work until all that was committed at the start is sealed and followed. Returns the errors, by follower.

    Every transaction seals one batch and moves each follower one batch, so one with far to go holds up nobody.
    """
    errors: dict[str, Exception] = {}
    newest = sealing.newest_unsealed()
    # The position that the followers must reach. It is known once `newest` is sealed.
    end = None
    while newest is not None or _backlog(names):
        try:
            with transaction.atomic():
                head = chain.locked_head()
                sealed = sealing.seal_batch(head, size)
                reached = _advance(names, sealed, head.position, size, errors)
        except Exception as error:
            if not names:
                raise
            # What a follower wrote can still fail at the commit, and that must not stop the sealing.
            sealing.seal()
            return dict.fromkeys(names, error) | errors
        names = [name for name in names if name not in errors]
        if end is None and (newest is None or len(sealed) < size or sealed[-1].id >= newest):
            end = head.position
        if end is not None and reached >= end:
            break
        time.sleep(pause)
    transaction.on_commit(chain.note_end)
    return errors


def _advance(names: list[str], sealed: list[chain.Stored], end: int, size: int, errors: dict[str, Exception]) -> int:
    """Give each follower its next batch up to `end`, and return how far the slowest that did not fail has come."""
    positions, slowest = _positions(names), end
    for start in {position for position in positions.values() if position < end}:
        batch = sealed
        if not sealed or sealed[0].position != start + 1:
            batch = chain.read(Entry.objects.filter(position__range=(start + 1, end)).order_by("position")[:size])
        if batch:
            group = [name for name in names if positions[name] == start]
            errors |= _hand_over(batch, group)
            if moved := [name for name in group if name not in errors]:
                slowest = min(slowest, last := batch[-1].position or 0)
                statements.execute_for_rows(_SAVE_POSITIONS, [(name, last) for name in moved])
    return slowest


def _hand_over(batch: list[chain.Stored], names: list[str]) -> dict[str, Exception]:
    """Call these followers. What one that fails has written is undone, and its error returned."""
    sound = [row.entry for row in batch if row.entry and row.is_authentic and not row.link.startswith(chain.REFUSED)]
    left_out = sorted({row.id for row in batch} - {entry.id for entry in sound})
    errors = {}
    for name in names:
        try:
            with transaction.atomic():
                if sound:
                    functions[name](sound)
                if left_out and name in for_unsound:
                    for_unsound[name](left_out)
        except Exception as error:
            errors[name] = error
    return errors


def _backlog(names: Collection[str]) -> int:
    """How many sealed entries the slowest of these followers has still to read."""
    end = chain.last_position()
    return max(0, end - min(_positions(names).values(), default=end))


def _positions(names: Collection[str]) -> dict[str, int]:
    stored = dict(statements.select(_POSITIONS))
    return {name: stored.get(name, 0) for name in names}
