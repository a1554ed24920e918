import asyncio
import threading

import pytest

from reach_base import event_loop
from reach_base.batching import MAX_BATCH, Batcher


def test_jobs_that_come_together_share_batches_and_each_gets_its_own_result():
    sizes = []

    def doubled(numbers):
        sizes.append(len(numbers))
        return [2 * number for number in numbers]

    batcher = Batcher("test", doubled)

    async def together():
        return await asyncio.gather(*map(batcher.ado, range(MAX_BATCH + 5)))

    assert event_loop.run(together()) == [2 * number for number in range(MAX_BATCH + 5)]
    assert sizes == [MAX_BATCH, 5]


def test_a_job_never_joins_a_batch_that_began_before_it_came(in_parallel):
    begun, go_on, version = threading.Event(), threading.Event(), [1]

    def read(jobs):
        seen = version[0]
        begun.set()
        go_on.wait(30)
        return [seen] * len(jobs)

    batcher = Batcher("test", read)
    first = in_parallel.submit(batcher.do, None)
    assert begun.wait(30)
    version[0] = 2
    second = in_parallel.submit(batcher.do, None)
    go_on.set()

    assert (first.result(), second.result()) == (1, 2)


def test_a_failure_is_its_whole_batchs_and_no_later_ones():
    batcher = Batcher("test", lambda numbers: [1 // number for number in numbers])

    async def together():
        return await asyncio.gather(*map(batcher.ado, (1, 0)), return_exceptions=True)

    assert list(map(type, event_loop.run(together()))) == [ZeroDivisionError] * 2
    assert batcher.do(1) == 1


def test_waiting_for_a_batch_on_the_event_loop_fails():
    async def careless():
        return Batcher("test", list).do(1)

    with pytest.raises(event_loop.BlockedLoop):
        event_loop.run(careless())
