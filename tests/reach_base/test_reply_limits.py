import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base import exact_json, reply_limits
from reach_base.deadline import Deadline, OutOfTime, enforced
from reach_base.reply_limits import LARGE_BYTES, ReplyLimits, reserve_memory
from reach_base.trimming import trim

texts = st.text(alphabet='",[]{}\\ a上', max_size=8)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)
PASSED = Deadline(0)


@given(values, st.sampled_from([None, 2]), st.booleans())
def test_the_values_counted_in_a_text_are_those_that_parsing_builds(value, indent, as_bytes):
    text = json.dumps(value, indent=indent, ensure_ascii=False)

    assert reply_limits.values_in_json(text.encode() if as_bytes else text) == reply_limits.values_in(value)


def test_a_text_that_spans_the_slices_is_one_value():
    assert reply_limits.values_in_json(json.dumps(['\\",' * 300_000, "," * 300_000, 1])) == 4


def gets_room(limits, service, size):
    """Asks on a thread of its own, as each call does."""

    def ask():
        with limits.share(service, Deadline.after(0.05)):
            reserve_memory(size)

    with ThreadPoolExecutor(1) as thread:
        return not isinstance(thread.submit(ask).exception(), OutOfTime)


def test_only_further_large_replies_of_the_same_service_wait_for_room():
    limits = ReplyLimits(memory_bytes=4 * LARGE_BYTES)

    with limits.share("slow", Deadline.after(1)):
        reserve_memory(3 * LARGE_BYTES)
        assert gets_room(limits, "slow", LARGE_BYTES)
        reserve_memory(3 * LARGE_BYTES)
        assert not gets_room(limits, "slow", LARGE_BYTES)
        assert gets_room(limits, "slow", LARGE_BYTES - 1)
        assert gets_room(limits, "other", 10 * LARGE_BYTES)
    assert gets_room(limits, "slow", 10 * LARGE_BYTES)


def test_a_fallback_does_not_wait_for_the_call_that_it_runs_in():
    limits = ReplyLimits(memory_bytes=LARGE_BYTES)

    with limits.share("shop", PASSED):
        reserve_memory(LARGE_BYTES)
        with limits.share("shop", PASSED):
            reserve_memory(LARGE_BYTES)


@pytest.mark.parametrize(
    "work",
    [
        lambda rows: exact_json.loads(exact_json.dumps(rows)),
        exact_json.canonical,
        exact_json.value_problems,
        reply_limits.values_in,
        lambda rows: trim(dict(enumerate(rows)), 1000),
    ],
)
def test_work_on_a_large_value_stops_at_an_enforced_deadline_and_on_a_small_one_does_not(work):
    with enforced(PASSED):
        work([{"id": 1}] * 10)
        with pytest.raises(OutOfTime):
            work([{"id": 1}] * 20_000)


@pytest.mark.parametrize("odd", [b"secret", {"secret"}, float("nan"), object()])
def test_a_reply_that_a_driver_built_holds_only_what_json_has(odd):
    assert reply_limits.values_in({"a": (1.5, None)}) == 4
    with pytest.raises(TypeError):
        reply_limits.values_in({"a": (odd,)})


def test_threads_take_shorter_turns_only_while_a_large_reply_is_worked_on():
    usual = sys.getswitchinterval()

    with ReplyLimits().share("shop", Deadline.after(5)):
        reserve_memory(LARGE_BYTES - 1)
        with_a_small_one = sys.getswitchinterval()
        reserve_memory(1)
        with_a_large_one = sys.getswitchinterval()

    assert with_a_large_one < usual / 10
    assert with_a_small_one == sys.getswitchinterval() == pytest.approx(usual)
