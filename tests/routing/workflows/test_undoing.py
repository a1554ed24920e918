"""Failure, cancellation and unknown outcomes."""

import pytest

from audit.models import Alert
from reach_base.store.keyring import KEY_ID_BYTES, keyring
from registry.version import changing_registry
from routing.calls.models import Call
from tests.support import cast
from tests.support.flows import bodies, define, sent, statuses, step, undo, waited_for, workflow
from tests.support.http_service import RESET, Answer
from tests.support.programs import wait_until

NO = Answer(status=422, json={"error": "no such address"})
RESERVE = step("reserve", params={"id": "R"}, compensate=undo(what="${reserve.id}"))
PAY = step("pay", needs=["reserve"], compensate=undo(what="P"))
SHIP = step("ship", needs=["pay"])


def undone(shop):
    return [body["what"] for body in bodies(shop, "undo")]


def test_finished_steps_are_undone_last_first_and_the_error_names_step_and_cause(support, shop):
    shop.on("POST", "/ship", NO)
    define(RESERVE, PAY, SHIP | {"compensate": undo(what="S")}, step("look", needs=["ship"]))

    reply = support.call("flow")

    error = reply["error"]
    assert (reply["status"], error["step"], error["side_effect"]) == ("failed", "ship", "none")
    assert "ship" in error["message"] and error["upstream"]["body"] == {"error": "no such address"}
    assert undone(shop) == ["P", "R"]
    assert statuses(reply) == {"reserve": "compensated", "pay": "compensated", "ship": "failed", "look": "not_run"}


def test_a_failed_compensation_alerts_and_the_others_still_run(support, shop):
    shop.on("POST", "/ship", NO)
    shop.on("POST", "/undo", NO, Answer(json={}))
    define(RESERVE, PAY, SHIP)

    reply = support.call("flow")

    assert (reply["error"]["side_effect"], reply["error"]["not_undone"], undone(shop)) == (
        "applied",
        ["pay"],
        ["P", "R"],
    )
    assert statuses(reply)["pay"] == "compensation_failed"
    alert = Alert.objects.get()
    assert (alert.kind, alert.task_id) == ("compensation_failed", reply["task_id"]) and "step pay" in alert.message


def test_a_nested_run_that_succeeded_is_undone_step_by_step_unless_its_step_says_how(support, shop):
    shop.on("POST", "/ship", NO)
    inner = workflow(RESERVE, PAY, name="inner")
    middle = workflow(step("inner"), step("more", "pay", needs=["inner"]), name="middle")
    cast.configure(workflows=[inner, middle])
    whole = step("whole", "inner", needs=["middle"], compensate=undo(what="W"))
    define(step("inner"), step("middle", needs=["inner"]), whole, step("ship", needs=["whole"]))

    reply = support.call("flow")

    assert (undone(shop), reply["error"]["not_undone"]) == (["W", "P", "R", "P", "R"], ["middle"])


def test_cancelling_waits_for_a_write_in_flight_and_undoes_it(support, shop, held):
    shop.on("POST", "/pay", held)
    define(RESERVE, PAY, SHIP)
    reply = support.call("flow", background=True)
    held.wait_for()

    assert support.cancel(reply).outcome == (202, "running", None)
    assert undone(shop) == []
    held.release()

    assert support.finished(reply).outcome == (200, "cancelled", "cancelled")
    assert (undone(shop), "ship" in sent(shop)) == (["P", "R"], False)
    assert support.cancel(reply).http == 200


def test_cancelling_reaches_into_a_nested_run_and_withdraws_its_approval(support, shop, approver):
    cast.configure(
        workflows=[workflow(step("pay", compensate=undo(what="P")), step("held", needs=["pay"]), name="inner")]
    )
    define(RESERVE, step("inner", needs=["reserve"]))
    reply = support.call("flow")
    assert (reply["status"], waited_for(reply)["step"]) == ("awaiting_approval", "inner/held")

    support.cancel(reply)

    assert support.finished(reply)["status"] == "cancelled"
    assert (undone(shop), approver().queue(), "held" in sent(shop)) == (["P", "R"], [], False)


@pytest.mark.parametrize(
    ("applied", "status", "calls"), [(True, "success", ["ship"]), (False, "failed", ["undo"])], ids=["applied", "not"]
)
def test_an_unknown_step_pauses_the_run_until_it_is_resolved(support, shop, approver, applied, status, calls):
    shop.on("POST", "/pay", RESET)
    define(RESERVE, PAY, SHIP)

    reply = support.call("flow")

    wait = waited_for(reply)
    assert (reply.outcome, wait["needs"], statuses(reply)["pay"]) == ((202, "running", None), "resolution", "unknown")
    assert support.call("flow").outcome == (409, "failed", "duplicate_write")
    assert sent(shop) == ["reserve", "pay"]
    assert approver().post(f"/v1/tasks/{wait['task_id']}/resolution", {"applied": applied}).http == 200
    assert support.finished(reply)["status"] == status
    assert sent(shop) == ["reserve", "pay", *calls]


def test_a_run_is_undone_across_a_rotation_of_the_keys(support, shop, approver):
    define(RESERVE, step("held", needs=["reserve"]))
    reply = support.call("flow")
    before = bytes(Call.objects.get(pk=reply["task_id"]).encrypted_progress[:KEY_ID_BYTES])

    with changing_registry():
        keyring.rotate()
    approver().decide(waited_for(reply), approve=False)

    assert (support.finished(reply)["error"]["code"], undone(shop)) == ("rejected", ["R"])
    assert bytes(Call.objects.get(pk=reply["task_id"]).encrypted_progress[:KEY_ID_BYTES]) != before


def test_a_run_whose_progress_was_tampered_with_sends_nothing_more(support, shop, approver, deliver):
    define(RESERVE, step("held", needs=["reserve"]))
    one, other = support.call("flow", {"n": 1}), support.call("flow", {"n": 2})

    Call.objects.filter(pk=one["task_id"]).update(
        encrypted_progress=Call.objects.get(pk=other["task_id"]).encrypted_progress
    )

    run = deliver(one)
    assert (run.status, run.outcome["error"]["code"]) == ("unknown", "record_damaged")
    wait_until(lambda: len(approver().queue()) == 1)
    assert sent(shop) == ["reserve", "reserve"]
