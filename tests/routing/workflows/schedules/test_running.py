import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.utils import timezone

from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.models import Grant
from routing.calls import interventions
from routing.calls.models import Call
from routing.workflows.schedules import runs
from routing.workflows.schedules.models import Run, Schedule
from routing.workflows.schedules.runs import tick
from tests.support import flows
from tests.support.cast import HOST, configure, person, refund_order
from tests.support.http_service import RESET, Answer
from tests.support.installation import CHECKOUT
from tests.support.programs import wait_until
from tests.support.schedules import HOUR, PAYING, START, ended, entry, run_once, schedule, statuses, take_tick, work_on

pytestmark = pytest.mark.usefixtures("gateway", "shop")
SECOND = timedelta(seconds=1)


def awaiting_approval():
    configure(capabilities=[refund_order(requires_approval=True)])
    row = schedule(**PAYING)
    run = take_tick()
    assert run.status == "awaiting_approval"
    return row, run


def test_the_gateway_takes_a_tick_by_itself_as_the_agent(shop, approver):
    schedule(cron=None, interval_sec=86_400, catch_up_sec=172_800, user_id="u-1", purpose="watching")
    Schedule.objects.update(next_at=Schedule.objects.get().timing.after(timezone.now() - 24 * HOUR))
    run = wait_until(Run.objects.exclude(ended_at=None).first)
    recorded = Entry.objects.get(kind=Entry.Kind.CALL, task_id=run.task_id)
    assert (recorded.agent, recorded.user, recorded.status) == ("support", "u-1", "success")
    assert recorded.request_id.startswith("schedule:hourly:") and shop.requests[0].path == "/orders/A1"
    [listed] = approver("ann", "admin").get("/v1/admin/schedules")["schedules"]
    assert (listed["paused"], listed["failures"], listed["last_run"]["status"]) == (False, 0, "success")
    assert listed["next_run_at"] > listed["last_run"]["due_at"]


def test_a_tick_makes_one_call_however_many_take_it(shop, in_parallel):
    schedule(**PAYING)
    together = threading.Barrier(6)

    def take(now):
        together.wait()
        tick(now)
        connection.close()

    for hour in range(3):
        list(in_parallel.map(take, [START + hour * HOUR + SECOND * skew for skew in range(6)]))
        ended(Run.objects.latest("pk"))
    assert statuses() == ["success"] * 3 and len(shop.requests) == 3


def test_a_tick_makes_one_call_wherever_its_process_is_killed(shop):
    schedule(**PAYING)
    script = Path(__file__).with_name("dying_ticker.py")
    done = subprocess.run(
        [sys.executable, "-c", script.read_text()], cwd=CHECKOUT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 and int(done.stdout) > 10, done.stderr
    assert Schedule.objects.get().next_at == START + HOUR
    assert ended(Run.objects.get()).status == Call.objects.get().status == "success"
    assert len(shop.requests) == 1


def test_no_run_starts_while_the_last_is_running(shop, held, in_parallel):
    shop.on("GET", "*", held)
    row, first = schedule(), take_tick()
    in_parallel.submit(work_on, first)
    wait_until(lambda: shop.requests)
    take_tick()
    assert take_tick().ticks == 2
    with pytest.raises(InvalidInput, match="has not ended"):
        runs.run_now(HOST, row)
    held.release()
    ended(first)
    run_once()
    assert statuses() == ["success", "skipped", "success"] and len(shop.requests) == 2


def test_no_run_starts_while_the_last_awaits_approval(shop, approver):
    _, run = awaiting_approval()
    assert take_tick().status == "skipped" and shop.requests == []
    approver().decide(vars(run))
    assert ended(run).status == "success" and take_tick().status == "awaiting_approval"


def test_no_run_starts_until_an_unknown_one_is_resolved(shop):
    shop.on("POST", "*", RESET, Answer(json={}))
    schedule(**PAYING)
    run = run_once()
    assert run.status == "unknown"
    # With other parameters, the gate's own guard against duplicates would let it through.
    configure(schedules=[entry(capability="refund_order", params={"order_id": "A2", "amount": 1})])
    assert take_tick().status == "skipped" and len(shop.requests) == 1
    interventions.resolve(person("ann", "admin"), run.task_id, applied=False)
    assert run_once().status == "success"


STOPS = {
    "paused": (lambda row: runs.set_paused(HOST, row, True), "key_revoked"),
    "resumed": (lambda row: [runs.set_paused(HOST, row, paused) for paused in (True, False)], "key_revoked"),
    "disabled": (lambda _: configure(schedules=[entry(**PAYING, enabled=False)]), "key_revoked"),
    "other agent": (lambda _: configure(schedules=[entry(**PAYING, agent="stranger")]), "key_revoked"),
    "deleted": (lambda row: configure(delete=[row]), "key_revoked"),
    "agent disabled": (lambda _: configure(agents=[{"name": "support", "enabled": False}]), "agent_disabled"),
    "grant revoked": (lambda _: configure(delete=Grant.objects.all()), "not_granted"),
}


@pytest.mark.parametrize("how", STOPS)
def test_a_call_that_has_not_left_is_stopped(shop, approver, how):
    (row, run), (stop, code) = awaiting_approval(), STOPS[how]
    stop(row)
    approver().decide(vars(run))
    call = wait_until(Call.objects.exclude(finished_at=None).first)
    assert (call.status, call.outcome["error"]["code"]) == ("denied", code)
    tick(START + HOUR)
    assert Call.objects.count() == (2 if how == "resumed" else 1) and shop.requests == []


@pytest.mark.parametrize(
    ("how", "status", "last"),
    [
        ("paused", "success", "held"),
        ("disabled", "success", "held"),
        ("deleted", "failed", "undo"),
        ("other agent", "failed", "undo"),
    ],
)
def test_a_workflow_that_has_begun_is_finished_or_undone(shop, approver, how, status, last):
    flows.stock_shop(shop)
    flows.define(flows.step("reserve", compensate=flows.undo()), flows.step("held", needs=["reserve"]))
    row, run = schedule(capability="flow", params={}), take_tick()
    Call.objects.update(due_at=timezone.now())
    waiting = wait_until(Call.objects.filter(status="awaiting_approval", capability="held").first)
    assert take_tick().status == "skipped" and (waiting.agent, waiting.key_id) == ("support", row.key_id)
    STOPS[how][0](row)
    approver().decide(vars(waiting))
    call = wait_until(Call.objects.filter(pk=run.task_id).exclude(finished_at=None).first)
    assert (call.status, flows.sent(shop)) == (status, ["reserve", last])
    assert set(Call.objects.values_list("agent", flat=True)) == {"support"}
    assert not Schedule.objects.filter(agent__name="support", next_at__isnull=False)
