from audit.models import Entry
from tests.support.cast import ORDER, REFUND, configure, refund_order
from tests.support.http_service import Answer
from tests.support.programs import wait_until


def test_a_queued_write_is_cancelled_and_never_sent(support, shop, accepted, in_parallel):
    waiting = accepted("refund_order", REFUND)
    poll = in_parallel.submit(support.task, waiting, wait=30)

    reply = support.cancel(waiting)

    assert (reply.outcome, reply["error"]["side_effect"]) == ((200, "cancelled", "cancelled"), "none")
    assert support.cancel(waiting) == poll.result() == reply
    assert Entry.objects.get(task_id=reply["task_id"]).status == "cancelled"
    assert shop.requests == []
    assert support.call("refund_order", REFUND)["status"] == "success"


def test_a_write_that_was_sent_cannot_be_cancelled(support, shop, held):
    shop.on("POST", "/refunds", held)
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()

    refusal = support.cancel(reply)

    assert (refusal.outcome, refusal["error"]["side_effect"]) == ((409, "failed", "too_late_to_cancel"), "unknown")
    held.release()
    assert support.finished(reply)["status"] == "success"
    assert support.cancel(reply)["error"]["side_effect"] == "applied"


def test_a_write_cancelled_while_waiting_to_retry_is_not_sent_again(support, shop, in_parallel):
    shop.on("POST", "/refunds", Answer(status=429, headers={"Retry-After": "3"}), Answer(json={}))
    caller = in_parallel.submit(support.call, "refund_order", REFUND, request_id="r-1")
    wait_until(lambda: shop.requests)
    reply = support.call("refund_order", REFUND, request_id="r-1")
    support.reaches(reply, "retrying")

    assert support.cancel(reply)["status"] == "cancelled"

    assert caller.result().outcome == (200, "cancelled", "cancelled")
    assert len(shop.requests) == 1


def test_a_running_read_is_cancelled_and_its_answer_only_recorded(support, shop, held):
    shop.on("GET", "/orders/*", held)
    reply = support.call("query_order", ORDER, background=True)
    held.wait_for()

    assert support.cancel(reply)["status"] == "cancelled"

    held.release()
    wait_until(Entry.objects.filter(kind="late_outcome", status="success").exists)
    assert (support.task(reply)["status"], support.task(reply)["result"]) == ("cancelled", None)


def test_cancelling_races_with_sending_and_exactly_one_wins(support, shop, in_parallel):
    def race(amount):
        reply = support.call("refund_order", REFUND | {"amount": amount}, background=True)
        support.cancel(reply)
        return support.finished(reply)["status"]

    statuses = dict(enumerate(in_parallel.map(race, range(40))))

    assert set(statuses.values()) <= {"cancelled", "success"}
    paid = sorted(request.json()["amount"] for request in shop.requests)
    assert paid == [amount for amount, status in statuses.items() if status == "success"]


def test_a_capability_put_in_shadow_stops_a_write_that_waits_to_retry(support, shop):
    shop.on("POST", "/refunds", Answer(status=429, headers={"Retry-After": "3"}), Answer(json={}))
    reply = support.call("refund_order", REFUND, background=True)
    support.reaches(reply, "retrying")

    configure(capabilities=[refund_order(state="shadow")])

    assert (support.finished(reply)["status"], len(shop.requests)) == ("shadowed", 1)
