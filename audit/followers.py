"""Hands sealed entries to whatever is derived from them, such as the search index and the statistics."""

import logging
import time
from collections.abc import Callable

from django.db import transaction

from audit import chain, sealing
from audit.models import Entry, Follower

logger = logging.getLogger(__name__)

# On SQLite, calls wait for the write lock while a follower works on a batch.
BATCH = 100
# A follower that failed will probably fail again, and should not fill the log meanwhile.
RETRY_SECONDS = 15

_functions: dict[str, Callable[[list[Entry]], object]] = {}
_retry_at: dict[str, float] = {}


def follow(name: str, function: Callable[[list[Entry]], object]) -> None:
    """Have `function` called with each batch of sealed entries, once and in order. Register in `AppConfig.ready`.

    It runs in the transaction that moves its cursor, in any one process. If it raises, it gets the batch again later.
    Entries that were altered, forged or copied are left out.
    """
    _functions[name] = function


def catch_up() -> None:
    """Seal, and bring every follower up to date now. If any failed, raises once the others are done."""
    sealing.seal()
    if errors := _run(list(_functions)):
        raise next(iter(errors.values()))


def keep_up() -> None:
    for name, error in _run([name for name in _functions if _retry_at.get(name, 0) <= time.monotonic()]).items():
        _retry_at[name] = time.monotonic() + RETRY_SECONDS
        logger.error("The history's follower '%s' failed, and will be tried again", name, exc_info=error)


def slowest_position() -> int | None:
    """How far every follower has come, or None if there are no followers."""
    return min(_positions(list(_functions)).values(), default=None)


def hold_all() -> None:
    """Keep every follower waiting until this transaction ends."""
    for name in sorted(_functions):
        _locked(name)


def _locked(name: str) -> Follower:
    return Follower.objects.select_for_update().get_or_create(name=name)[0]


def _positions(names: list[str]) -> dict[str, int]:
    return dict.fromkeys(names, 0) | dict(Follower.objects.filter(name__in=names).values_list("name", "position"))


def _run(names: list[str]) -> dict[str, Exception]:
    """They take turns, so that one with a long way to go does not hold up the rest."""
    errors: dict[str, Exception] = {}
    end = chain.current_head().position if names else 0
    behind = [name for name, position in _positions(names).items() if position < end]
    while behind:
        name = behind.pop(0)
        try:
            if _advance(name, end):
                behind.append(name)
        except Exception as error:
            errors[name] = error
    return errors


def _advance(name: str, end: int) -> bool:
    """Hand over one batch, and say whether there may be another."""
    with transaction.atomic():
        cursor = _locked(name)
        batch = chain.read(
            Entry.objects.filter(position__range=(cursor.position + 1, end)).order_by("position")[:BATCH]
        )
        if not batch:
            return False
        sound = (row for row in batch if row.is_authentic and not row.link.startswith(chain.REFUSED))
        if entries := [row.entry for row in sound if row.entry]:
            _functions[name](entries)
        cursor.position = batch[-1].position or 0
        cursor.save(update_fields=["position"])
    return cursor.position < end
