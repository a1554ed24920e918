import asyncio
import threading

import pytest

from reach_site import threads
from reach_site.threads import Threads
from tests.support.programs import wait_until


def on_a_loop(scenario, in_parallel):
    return in_parallel.submit(asyncio.run, scenario()).result(30)


def test_work_past_the_limit_waits_its_turn_unless_it_is_cancelled(in_parallel):
    pool, gate, done = Threads(1), threading.Event(), []

    async def scenario():
        first = pool.run(gate.wait)
        later = [pool.run(lambda number=number: done.append(number)) for number in range(4)]
        later.pop(1).cancel()
        await asyncio.sleep(0.05)
        assert done == []
        gate.set()
        await asyncio.gather(first, *later)

    on_a_loop(scenario, in_parallel)

    assert done == [0, 2, 3]


@pytest.mark.parametrize(("error", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_error_reaches_the_caller_and_costs_no_thread(in_parallel, error, seen):
    pool = Threads(1)

    def fail():
        raise error

    async def scenario():
        with pytest.raises(seen):
            await pool.run(fail)
        return await pool.run(lambda: "next")

    assert on_a_loop(scenario, in_parallel) == "next"


def test_the_threads_of_a_burst_end_and_can_be_started_again(in_parallel, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.05)
    pool, together = Threads(5), threading.Barrier(5, timeout=20)

    def meet():
        together.wait()
        return threading.current_thread()

    async def burst():
        return await asyncio.gather(*(pool.run(meet) for _ in range(5)))

    for _ in range(2):
        used = on_a_loop(burst, in_parallel)
        assert len(set(used)) == 5
        wait_until(lambda used=used: not any(thread.is_alive() for thread in used))
