"""Schedules whose ticks lie years ahead, so that only the test takes them, by saying what time it is."""

from datetime import UTC, datetime, timedelta

from django.db import connection

from routing.calls.tasks import execute_calls
from routing.workflows.schedules.models import Run, Schedule
from routing.workflows.schedules.runs import tick
from tests.support.cast import ORDER, REFUND, configure
from tests.support.http_service import Answer
from tests.support.programs import wait_until

START = datetime(2090, 1, 2, tzinfo=UTC)
HOUR = timedelta(hours=1)
PAYING = {"capability": "refund_order", "params": REFUND}


def entry(**changes):
    hourly = {"name": "hourly", "cron": "0 * * * *", "agent": "support", "capability": "query_order", "params": ORDER}
    return {name: value for name, value in (hourly | changes).items() if value is not None}


def schedule(**changes):
    """Its first tick is at `START`."""
    # It has dealt with everything until then before it is enabled, or a real hour might strike in between.
    configure(schedules=[entry(**changes | {"enabled": False})])
    rows = Schedule.objects.filter(name=entry(**changes)["name"])
    rows.update(done_until=START - timedelta(seconds=1))
    configure(schedules=[entry(**changes)])
    return rows.get()


def take_tick():
    """The next one, on time. Gives the latest run."""
    tick(Schedule.objects.earliest("next_at").next_at)
    return Run.objects.latest("pk")


def work_on(run):
    """Takes a worker's part, as an embedded broker does not reach from this process to the server."""
    try:
        execute_calls.run(run.task_id)
    finally:
        connection.close()


def ended(run):
    work_on(run)

    def settled():
        tick()
        return Run.objects.filter(pk=run.pk).exclude(ended_at=None).first()

    return wait_until(settled, what="the run to end")


def run_once():
    return ended(take_tick())


def delivered_of(shop, *answers):
    shop.on("GET", "*", *(each if isinstance(each, Answer) else Answer(json=each) for each in answers))
    return [run_once().delivered for _ in answers]


def statuses():
    return list(Run.objects.order_by("pk").values_list("status", flat=True))
