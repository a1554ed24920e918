"""Limits guesses at passwords and codes. The counts are in the database, so processes share them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from reach_base.store.keyring import keyring
from registry.accounts.models import GuessCount


@dataclass(frozen=True)
class Allowance:
    """A number of wrong guesses that are allowed in a period, which starts with the first of them."""

    name: str
    guesses: int
    period: timedelta = timedelta(minutes=15)

    @property
    def key(self) -> str:
        return keyring.digest("guess count", self.name.encode(errors="replace"))


class Throttled(Exception):
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


@contextmanager
def guessing(allowances: Sequence[Allowance]) -> Iterator[None]:
    """Count the block as a wrong guess if it raises. Raises `Throttled` instead of running it if an allowance is spent.

    The guess is counted first and given back if right, so that concurrent guesses cannot exceed an allowance.
    """
    by_key = {allowance.key: allowance for allowance in allowances}
    # A look without locks first, so that a flood of refused guesses writes nothing.
    _refuse_if_spent(GuessCount.objects.filter(key__in=by_key), by_key)
    with transaction.atomic():
        counts = [_locked_count(key, by_key[key].period) for key in sorted(by_key)]
        _refuse_if_spent(counts, by_key)
        for counted in counts:
            counted.count += 1
            counted.save()
    yield
    for counted in counts:
        GuessCount.objects.filter(key=counted.key, ends_at=counted.ends_at, count__gt=0).update(count=F("count") - 1)


def prune_guesses() -> None:
    GuessCount.objects.filter(ends_at__lte=timezone.now()).delete()


def _locked_count(key: str, period: timedelta) -> GuessCount:
    """Lock a count's row, and start a new period if the last one is over or unused."""
    now = timezone.now()
    counted = GuessCount.objects.select_for_update().get_or_create(key=key, defaults={"ends_at": now})[0]
    if counted.ends_at <= now or not counted.count:
        counted.count, counted.ends_at = 0, now + period
    return counted


def _refuse_if_spent(counts: Iterable[GuessCount], by_key: dict[str, Allowance]) -> None:
    now = timezone.now()
    waits = [(each.ends_at - now).total_seconds() for each in counts if each.count >= by_key[each.key].guesses]
    if (wait := max(waits, default=0)) > 0:
        raise Throttled(math.ceil(wait))
