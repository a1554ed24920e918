"""Hands sealed entries to whatever is derived from them, such as the search index and the statistics."""

import logging
import time
from collections.abc import Callable

from django.db import transaction

from audit.history import chain, sealing
from audit.models import Entry, Follower
from reach_base.store import statements

logger = logging.getLogger(__name__)

BATCH = 100
# A follower that failed will probably fail again, and should not fill the log meanwhile.
RETRY_SECONDS = 15

# The followers by name. Set in `reach_site.wiring`. Each is called with every batch of sealed entries, once and in
# order, in the transaction that moves its cursor, in any one process. If it raises, it gets the batch again later.
functions: dict[str, Callable[[list[Entry]], object]] = {}
# Entries that were altered, forged or copied are left out. A follower that is also named here is given their ids.
for_unsound: dict[str, Callable[[list[int]], object]] = {}
_retry_at: dict[str, float] = {}


def catch_up() -> None:
    """Seal, and bring every follower up to date now. If any failed, raises once the others are done."""
    sealing.seal()
    if errors := _run(list(functions)):
        raise next(iter(errors.values()))


def keep_up() -> None:
    due = [name for name in functions if _retry_at.get(name, 0) <= time.monotonic()]
    for name, error in _run(due, paced=True).items():
        _retry_at[name] = time.monotonic() + RETRY_SECONDS
        logger.error("The history's follower '%s' failed, and will be tried again", name, exc_info=error)


def slowest_position() -> int | None:
    """How far every follower has come, or None if there are no followers."""
    return min(_positions(list(functions)).values(), default=None)


def hold_all() -> None:
    """Keep every follower waiting until this transaction ends."""
    _locked(list(functions))


def _locked(names: list[str]) -> dict[str, int]:
    """Their positions. The rows are always locked in one order."""
    cursors = Follower.objects.select_for_update().filter(name__in=names).order_by("name")
    if len(positions := dict(cursors.values_list("name", "position"))) == len(names):
        return positions
    Follower.objects.bulk_create([Follower(name=name) for name in sorted(names)], ignore_conflicts=True)
    return dict(cursors.values_list("name", "position"))


def _positions(names: list[str]) -> dict[str, int]:
    return dict.fromkeys(names, 0) | dict(Follower.objects.filter(name__in=names).values_list("name", "position"))


def _run(names: list[str], paced: bool = False) -> dict[str, Exception]:
    """Those at one position share a batch. The groups take turns, so one with far to go does not hold up the rest."""
    errors: dict[str, Exception] = {}
    end = chain.current_head().position if names else 0
    positions = _positions(names)
    size = sealing.batch_size(end - min(positions.values(), default=0), BATCH) if paced else BATCH
    while groups := _behind(positions, end):
        positions = {}
        for group in groups:
            if paced:
                sealing.wait_for_turn()
            try:
                positions |= _advance(group, end, size, errors)
            except Exception as error:
                errors |= dict.fromkeys(group, error)
    return errors


def _behind(positions: dict[str, int], end: int) -> list[list[str]]:
    places = sorted({position for position in positions.values() if position < end}, reverse=True)
    return [[name for name, position in positions.items() if position == place] for place in places]


def _advance(names: list[str], end: int, size: int, errors: dict[str, Exception]) -> dict[str, int]:
    """Hand over one batch, and give the positions of those that may want another."""
    with transaction.atomic():
        # Another process may have moved some of them meanwhile.
        positions = _locked(names)
        start = min(positions.values())
        batch = chain.read(Entry.objects.filter(position__range=(start + 1, end)).order_by("position")[:size])
        if not batch:
            return {}
        sound = (row for row in batch if row.is_authentic and not row.link.startswith(chain.REFUSED))
        entries, last = [row.entry for row in sound if row.entry], batch[-1].position or 0
        left_out = sorted({row.id for row in batch} - {entry.pk for entry in entries})
        for name in [name for name, position in positions.items() if position == start]:
            try:
                with transaction.atomic():
                    if entries:
                        functions[name](entries)
                    if left_out and name in for_unsound:
                        for_unsound[name](left_out)
                    statements.update(Follower, {"name": name}, {"position": last})
                positions[name] = last
            except Exception as error:
                errors[name] = error
                del positions[name]
    return positions
