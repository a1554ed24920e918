"""The same tests pass in memory and, in a cluster, in Redis."""

import pytest

from reach_base.ids import new_id
from routing.resilience.shared_state import Bucket, PermitChange, with_state


@pytest.fixture
def key():
    return new_id()


def test_tokens_are_taken_from_all_buckets_or_none(key):
    roomy, tight = Bucket(key, 2, 0.01), Bucket(key + "b", 1, 0.01)

    def take(*buckets):
        return [round(wait) for wait in with_state(lambda state: state.take_tokens(buckets))]

    assert [take(roomy, tight), take(roomy, tight), take(roomy), take(roomy)] == [[0, 0], [0, 100], [0], [100]]


def test_simultaneous_callers_get_no_more_than_there_is(key, in_parallel):
    def attempt(number):
        entered = with_state(lambda state: state.change_permits([PermitChange(key, str(number), 5)])) == [str(number)]
        with_state(lambda state: state.update(key + "count", lambda count: (count or 0) + 1, 60))
        return entered, with_state(lambda state: state.take_tokens([Bucket(key + "b", 7, 0.001)])) == [0]

    assert [sum(wins) for wins in zip(*in_parallel.map(attempt, range(40)), strict=True)] == [5, 7]
    assert with_state(lambda state: (state.count(key), state.values([key + "count", "absent"]))) == (5, [40, None])


def test_leaving_hands_out_parked_items_once_and_in_order(key):
    for item in ("a", "b", "a"):
        with_state(lambda state, item=item: state.park(key, item))

    assert with_state(lambda state: state.change_permits([PermitChange(key, "x", None)] * 3)) == ["a", "b", ""]
