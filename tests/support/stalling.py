"""`reach`, with runs that come to a halt at the point their trace id names, such as `marked:pay:1`, to be killed there.

Each leaves a file named after its trace id in the working folder when it gets there.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import django


def reached(point, trace_id, capability):
    if found := trace_id.startswith(f"{point}:{capability}:"):
        Path(f"{trace_id}.reached").touch()
    return found


def install():
    from routing.calls import tasks
    from routing.calls.execution import attempt, outcomes
    from routing.calls.models import Call, load_call
    from routing.workflows.engine import Turn
    from routing.workflows.steps import Steps

    claim, send, settle, take, make = tasks.claim, attempt.send, outcomes.settle, Turn.take, Steps.make

    def halting_at(point, go_on):
        async def halt_or_go_on(call, *more):
            if reached(point, call.trace_id, call.capability):
                await asyncio.Event().wait()
            return await go_on(call, *more)

        return halt_or_go_on

    async def claim_unless_queued(task_id, state):
        call = await load_call(task_id)
        return None if reached("queued", call.trace_id, call.capability) else await claim(task_id, state)

    def take_unless_ended(turn):
        ended = Call.objects.filter(run_id=turn._run.pk).exclude(finished_at=None)
        return not any(reached("ended", call.trace_id, call.capability) for call in ended) and take(turn)

    def make_and_die(steps, snapshot, start, now_ms):
        make(steps, snapshot, start, now_ms)
        if reached("uncommitted", steps._run.trace_id, start.record.capability):
            os.kill(os.getpid(), signal.SIGKILL)

    tasks.claim, Turn.take, Steps.make = claim_unless_queued, take_unless_ended, make_and_die
    attempt.send, outcomes.settle = halting_at("marked", send), halting_at("answered", settle)


if __name__ == "__main__":
    from reach_site.cli import main

    set_up = django.setup

    def set_up_and_install(*arguments, **options):
        django.setup = set_up
        set_up(*arguments, **options)
        install()

    django.setup = set_up_and_install
    sys.exit(main())
