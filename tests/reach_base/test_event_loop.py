import asyncio
import threading
from contextvars import ContextVar

import pytest
import regex

from reach_base import event_loop
from reach_base.deadline import matched_within
from reach_base.event_loop import (
    SHARED_THREADS,
    BlockedLoop,
    in_thread,
    inline_or_thread,
    on_loop,
    own_threads,
    will_block,
    will_take,
)
from tests.support.programs import wait_until


def where(*steps):
    """Whether work with these steps ended on the loop."""

    def work():
        try:
            for step in steps:
                step()
        except Exception:
            return "swallowed"
        return on_loop()

    return event_loop.run(inline_or_thread(work))


def test_quick_work_stays_on_the_loop():
    assert where(lambda: will_take(10)) is True


def test_work_that_waits_or_adds_up_to_much_moves_to_a_thread():
    assert where(will_block) is False
    assert where(*[lambda: will_take(600)] * 2) is False


def test_a_slow_pattern_moves_to_a_thread():
    def search(text):
        return lambda: matched_within(30, lambda **limits: regex.search(r"(a|aa)+$", text, **limits))

    assert (where(search("aaa")), where(search("a" * 24 + "b"))) == (True, False)


@pytest.mark.parametrize("wait", [will_block, lambda: event_loop.run(asyncio.sleep(0))])
def test_waiting_on_the_loop_unplanned_fails(wait):
    async def careless():
        wait()

    with pytest.raises(BlockedLoop):
        event_loop.run(careless())


def test_context_variables_follow_work_onto_the_loop_and_off_it():
    trace = ContextVar("trace")
    trace.set("t-1")

    assert event_loop.run(event_loop.in_thread(trace.get)) == "t-1"


def test_work_without_a_slot_shares_a_few_threads_which_calls_do_not_wait_for():
    entered, finish = [], threading.Event()

    def hold():
        entered.append(True)
        finish.wait(60)
        return event_loop.run(in_thread(lambda: "handed on"))

    async def as_a_call():
        with own_threads():
            return await in_thread(len, entered)

    waiting = [event_loop.submit(in_thread(hold)) for _ in range(3 * SHARED_THREADS)]
    wait_until(lambda: len(entered) >= SHARED_THREADS, what="the threads to start")
    meanwhile = event_loop.submit(as_a_call()).result(30)
    finish.set()

    assert meanwhile == SHARED_THREADS
    assert {each.result(30) for each in waiting} == {"handed on"}
