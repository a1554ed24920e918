"""Each test leaves a row as a crash at one point would, and lets the server's own sweeper find it."""

import pytest
from django.db import transaction
from django.utils import timezone

from audit.models import Alert, Entry
from reach_base.deadline import Deadline
from routing.calls.models import Call
from routing.calls.recovery import leases, sweeper
from tests.support.cast import ORDER, REFUND, configure, http_service, refund_order
from tests.support.http_service import run_http_service
from tests.support.programs import wait_until

SENT = {"status": "running", "sending_mark": 1, "attempts": 1}


@pytest.mark.parametrize("status", ["queued", "running", "retrying"])
def test_a_write_that_was_not_sent_is_sent_once(shop, accepted, deliver, status):
    call = deliver(accepted("refund_order", REFUND, status=status))

    assert (call.status, [request.json() for request in shop.requests]) == ("success", [REFUND])


def test_a_write_with_a_sending_mark_is_never_sent_again(shop, accepted, deliver):
    call = deliver(accepted("refund_order", REFUND, **SENT))

    assert (call.status, call.outcome["error"]["code"], shop.requests) == ("unknown", "interrupted", [])
    assert Alert.objects.get().task_id == Entry.objects.get(status="unknown").task_id == call.task_id


def test_an_idempotent_write_with_a_sending_mark_is_resent_with_its_key(shop, accepted, deliver):
    configure(capabilities=[refund_order(idempotent=True)])

    call = deliver(accepted("refund_order", REFUND, **SENT))

    assert (call.status, call.attempts, call.sending_mark) == ("success", 2, 1)
    assert shop.requests[0].headers["Idempotency-Key"] == f'"{call.task_id}"'


def test_a_call_that_keeps_being_interrupted_is_given_up(shop, accepted, deliver):
    call = deliver(accepted("query_order", ORDER, status="running", recoveries=3))

    assert (call.status, call.outcome["error"]["code"], shop.requests) == ("failed", "interrupted", [])


@pytest.mark.parametrize(("mark", "status"), [(0, "expired"), (1, "unknown")])
def test_a_call_that_waited_too_long_is_not_sent(shop, accepted, deliver, mark, status):
    call = deliver(accepted("refund_order", REFUND, expires_at=timezone.now(), sending_mark=mark))

    assert (call.status, shop.requests) == (status, [])


def test_a_waiting_call_does_not_follow_a_changed_capability(shop, accepted, deliver):
    waiting = accepted("refund_order", REFUND)
    configure(capabilities=[refund_order(endpoint_config={"service": "shop", "method": "POST", "path": "/payouts"})])

    assert (deliver(waiting).outcome["error"]["code"], shop.requests) == ("capability_changed", [])


def test_a_waiting_call_does_not_follow_a_moved_service(shop, accepted, deliver):
    waiting = accepted("refund_order", REFUND)
    with run_http_service() as elsewhere:
        configure(services=[http_service("shop", elsewhere.url)])

        assert deliver(waiting).outcome["error"]["code"] == "capability_changed"
        assert shop.requests == elsewhere.requests == []


def test_a_new_description_does_not_stop_a_waiting_call(accepted, deliver):
    waiting = accepted("refund_order", REFUND)
    configure(capabilities=[refund_order(description="Better words.")])

    assert deliver(waiting).status == "success"


def test_a_live_call_has_its_lease_renewed(support, shop, held):
    shop.on("POST", "/refunds", held)
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()
    first = Call.objects.get().due_at

    wait_until(Call.objects.filter(due_at__gt=first).exists, what="a renewal")

    held.release()
    assert support.finished(reply)["status"] == "success"


@pytest.mark.parametrize(("seconds_left", "status"), [(60, "running"), (-60, "unknown")])
def test_a_process_that_is_late_with_a_renewal_gives_up_its_own_call_only_if_stuck(accepted, seconds_left, status):
    task_id = accepted("refund_order", REFUND, due_at=None, **SENT)["task_id"]

    # Uncommitted, the lapse is hidden from the server, which is another process.
    with leases.holding(task_id, Deadline.after(seconds_left)), transaction.atomic():
        Call.objects.update(due_at=timezone.now())
        sweeper.sweep()
        found = Call.objects.get().status
        transaction.set_rollback(True)
    Call.objects.all().delete()

    assert found == status


def test_an_answer_after_the_lease_is_recorded_and_raises_an_alert(support, shop, held):
    shop.on("POST", "/refunds", held)
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()
    # As another process does when the lease has run out.
    sweeper.recover(Call.objects.get())

    held.release()

    late = wait_until(Entry.objects.filter(kind="late_outcome").first)
    assert (late.status, late.summary["result"]) == ("success", {"ok": True})
    assert sorted(Alert.objects.values_list("kind", flat=True)) == ["late_outcome", "unknown_outcome"]
    assert (support.task(reply)["status"], len(shop.requests)) == ("unknown", 1)
