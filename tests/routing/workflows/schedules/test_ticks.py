from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import Alert, Entry
from registry import pauses
from registry.models import Grant
from registry.snapshot import current_snapshot
from routing.calls.models import Call
from routing.workflows.schedules import runs
from routing.workflows.schedules.models import Run, Schedule
from routing.workflows.schedules.runs import tick
from tests.support.api import Api
from tests.support.cast import HOST, configure, grant, query_order
from tests.support.http_service import Answer
from tests.support.schedules import HOUR, START, ended, entry, run_once, schedule, statuses, take_tick

pytestmark = pytest.mark.usefixtures("shop")
SECOND = timedelta(seconds=1)


def open_alerts():
    return list(Alert.objects.filter(closed_at=None, kind__startswith="schedule").values_list("message", flat=True))


def test_nobody_can_present_the_standing_key(gateway):
    key_id = schedule().key_id
    key = current_snapshot().keys_by_id[key_id]
    assert key not in current_snapshot().keys_by_digest.values()
    assert Api(gateway.url, key.digest).call("query_order", {"order_id": "A1"}).outcome[0] == 401


def test_after_an_outage_only_the_latest_tick_runs(shop):
    schedule()
    tick(START + 5.5 * HOUR)
    ended(Run.objects.latest("pk"))
    expected = [(START, "missed"), (START + 5 * HOUR, "success")]
    assert list(Run.objects.order_by("pk").values_list("due_at", "status")) == expected
    assert (Schedule.objects.get().next_at, len(shop.requests), open_alerts()) == (START + 6 * HOUR, 1, [])


def test_a_tick_that_is_too_late_is_missed_and_alerts():
    schedule(catch_up_sec=60)
    tick(START + 61 * SECOND)
    assert statuses() == ["missed"] and not Call.objects.exists()
    assert "missed its run of 2090-01-02T00:00:00" in open_alerts()[0]
    tick(START + HOUR + 60 * SECOND)
    assert (ended(Run.objects.latest("pk")).status, open_alerts()) == ("success", [])


def test_a_clock_that_is_behind_cannot_bring_a_tick_back():
    row = schedule()
    run_once()
    runs.set_paused(HOST, row, True)
    runs.set_paused(HOST, row, False)
    assert Schedule.objects.get().next_at == START + HOUR


def test_an_operators_pause_refuses_ticks_without_an_alert(shop):
    schedule(alert_after=1)
    pauses.pause(HOST, "agent", "support")
    assert (take_tick().code, open_alerts(), shop.requests) == ("paused", [], [])
    pauses.resume(HOST, "agent", "support")
    assert run_once().status == "success"


def test_a_paused_schedule_survives_apply_and_can_be_run_by_hand():
    runs.set_paused(HOST, row := schedule(), True)
    configure(schedules=[entry(cron="5 * * * *")])
    assert Schedule.objects.get().next_at is None
    run = ended(runs.run_now(HOST, row))
    assert (run.status, run.started_by) == ("success", HOST.name)
    assert Entry.objects.filter(subject="schedule hourly").latest("pk").detail["after"] == {"run_now": run.task_id}


def test_a_fallback_inherits_the_standing_key(shop):
    other = query_order(name="cached", endpoint_config={"service": "shop", "path": "/cache/{order_id}"})
    configure(capabilities=[other, query_order(retries=0, fallback={"capability": "cached"})])
    shop.on("GET", "/orders/*", Answer(status=500))
    schedule()
    assert (run_once().code, shop.requests[-1].path) == ("degraded", "/cache/A1")


def test_a_rate_limit_puts_a_tick_off_until_it_is_too_late():
    configure(capabilities=[query_order(rate_limit={"capacity": 1, "refill_per_sec": 0.001})])
    schedule()
    run_once()
    take_tick()
    again = Schedule.objects.get().not_before
    tick(again - SECOND)
    assert statuses() == ["success"] and Entry.objects.filter(code="rate_limited").count() == 1
    tick(START + 1.9 * HOUR)
    assert Run.objects.latest("pk").code == "rate_limited"
    take_tick()
    configure(capabilities=[query_order()])
    tick(Schedule.objects.get().not_before)
    run = ended(Run.objects.latest("pk"))
    assert (run.status, run.due_at) == ("success", START + 2 * HOUR)


def test_failing_again_and_again_alerts_once_until_a_run_goes_well(shop):
    shop.on("GET", "*", Answer(status=404), Answer(json={}))
    schedule()
    run_once()
    configure(delete=Grant.objects.all())
    take_tick()
    assert open_alerts() == []
    take_tick()
    take_tick()
    assert open_alerts() == ["Schedule hourly has failed 3 times in a row, most recently with not_granted."]
    configure(grants=[grant()])
    assert (run_once().status, open_alerts(), Schedule.objects.get().failures) == ("success", [], 0)


def test_old_runs_are_pruned_but_for_the_last_few():
    row, long_ago = schedule(), timezone.now() - timedelta(days=30)
    Run.objects.bulk_create(Run(schedule=row, due_at=long_ago, ended_at=long_ago, status="missed") for _ in range(70))
    run_once()
    assert Run.objects.count() == runs.ALWAYS_KEPT + 1
