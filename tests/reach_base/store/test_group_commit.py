import asyncio

import pytest
from django.db import IntegrityError

from audit.models import Follower
from reach_base import event_loop
from reach_base.store import group_commit, statements
from reach_base.store.statements import release_connection


def write(number):
    """Two rows. Every seventh write is refused halfway, and every eleventh breaks a constraint."""

    def refuse():
        raise ValueError(number)

    name = f"test {number}"
    position = None if number % 11 == 0 else number
    return (
        statements.inserting(Follower(name=name, position=0)),
        statements.updating(Follower, {"name": name if number % 7 else "nobody"}, {"position": position}, refuse),
    )


def from_a_thread(number):
    try:
        return group_commit.commit(*write(number))
    finally:
        release_connection()


@pytest.mark.parametrize("on_loop", [False, True])
def test_each_write_gets_its_own_outcome_and_a_failure_undoes_only_its_own_work(store, in_parallel, on_loop):
    async def together():
        return await asyncio.gather(*(group_commit.acommit(*write(n)) for n in range(150)), return_exceptions=True)

    if on_loop:
        errors = event_loop.run(together())
    else:
        errors = [each.exception() for each in [in_parallel.submit(from_a_thread, n) for n in range(150)]]

    expected = [ValueError if n % 7 == 0 else IntegrityError if n % 11 == 0 else type(None) for n in range(150)]
    assert list(map(type, errors)) == expected
    stored = Follower.objects.filter(name__startswith="test").values_list("position", flat=True)
    assert sorted(stored) == [n for n in range(150) if n % 7 and n % 11]


def test_using_the_database_on_the_event_loop_fails(store):
    async def careless():
        return Follower.objects.count()

    with pytest.raises(event_loop.BlockedLoop):
        event_loop.run(careless())
    assert event_loop.run(event_loop.inline_or_thread(Follower.objects.count)) == Follower.objects.count()
