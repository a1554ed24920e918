import pytest
from django.utils import timezone

from approvals.models import ApprovalRequest
from registry.access.keys import revoke_key
from registry.models import Capability, Grant, Key
from registry.pauses import pause
from routing.calls.models import Call
from tests.support.cast import HOST, REFUND, configure, grant, http_service, refund_order, shop_key
from tests.support.http_service import Answer, run_http_service


def held_refund(**changes):
    return [refund_order(requires_approval=True, **changes)]


def recreate_capability(shop):
    configure(delete=Capability.objects.filter(name="refund_order"))
    configure(capabilities=held_refund())


CHANGES = {
    "endpoint": (
        lambda shop: configure(
            capabilities=held_refund(endpoint_config={"service": "shop", "method": "POST", "path": "/payouts"})
        ),
        "capability_changed",
    ),
    "idempotence": (lambda shop: configure(capabilities=held_refund(idempotent=True)), "capability_changed"),
    "recreated": (recreate_capability, "capability_changed"),
    "destination": (
        lambda shop: configure(services=[http_service("shop", shop.url + "/v2")], credentials=[shop_key()]),
        "capability_changed",
    ),
    "grant": (lambda shop: configure(delete=Grant.objects.all()), "not_granted"),
    "user's grant": (lambda shop: configure(grants=[grant("user:u-7", effect="deny")]), "user_not_granted"),
    "rule": (lambda shop: configure(rules=[{"name": "stop", "when": "true", "effect": "deny"}]), "denied_by_rule"),
}


@pytest.mark.parametrize(("change", "code"), CHANGES.values(), ids=CHANGES)
def test_a_change_while_it_waits_keeps_an_approved_call_from_the_service(shop, ask, approver, deliver, change, code):
    waiting = ask(request={"context": {"user_id": "u-7"}})

    change(shop)

    assert approver().decide(waiting)["state"] == "approved"
    assert (deliver(waiting).outcome["error"]["code"], shop.requests) == (code, [])


WITHDRAWALS = {
    "key": (lambda: revoke_key(HOST, Key.objects.get(agent__name="support")), "key_revoked"),
    "agent": (lambda: configure(agents=[{"name": "support", "enabled": False}]), "agent_disabled"),
    "user": (lambda: configure(end_users=[{"user_id": "u-7", "enabled": False}]), "user_disabled"),
}


@pytest.mark.parametrize(("withdraw", "code"), WITHDRAWALS.values(), ids=WITHDRAWALS)
def test_a_request_whose_caller_is_withdrawn_cannot_be_approved(shop, ask, approver, withdraw, code):
    waiting, first = ask(request={"context": {"user_id": "u-7"}}), approver()

    withdraw()

    assert first.decide(waiting).outcome == (409, "failed", "already_decided")
    call = Call.objects.get()
    assert (call.status, call.outcome["error"]["code"], first.queue(), shop.requests) == ("denied", code, [], [])


def test_a_key_revoked_between_approval_and_sending_stops_the_call(shop, ask, approver, deliver):
    waiting = ask()
    pause(HOST, "writes")
    approver().decide(waiting)

    revoke_key(HOST, Key.objects.get(agent__name="support"))

    assert (deliver(waiting).outcome["error"]["code"], shop.requests) == ("key_revoked", [])


def test_other_parameters_cannot_ride_on_an_approval(support, shop, ask, approver):
    waiting, larger = ask(request={"request_id": "r-1"}), REFUND | {"amount": 2500}

    assert support.call("refund_order", larger, request_id="r-1").http == 409
    assert support.call("refund_order", REFUND).outcome == (409, "failed", "duplicate_write")
    approver().decide(waiting)
    support.finished(waiting)

    assert support.call("refund_order", larger)["status"] == "awaiting_approval"
    assert support.call("refund_order", REFUND)["status"] == "awaiting_approval", "an approval covers one call"
    assert [request.json() for request in shop.requests] == [REFUND]


@pytest.mark.parametrize("column", ["encrypted_request", "user", "capability"])
def test_a_row_edited_in_the_database_does_not_run(support, shop, ask, approver, column):
    waiting, other = ask(), ask(REFUND | {"amount": 2500})
    value = Call.objects.get(pk=other["task_id"]).encrypted_request if column == "encrypted_request" else "query_order"
    Call.objects.filter(pk=waiting["task_id"]).update(**{column: value})

    approver().decide(waiting)

    assert (support.finished(waiting).outcome, shop.requests) == ((200, "failed", "record_damaged"), [])


def test_a_status_edited_in_the_database_is_no_approval(shop, ask, deliver):
    waiting = ask()
    Call.objects.update(status="queued", held=False)

    assert (deliver(waiting).outcome["error"]["code"], shop.requests) == ("approval_required", [])


def test_a_queued_call_that_comes_to_need_approval_is_not_sent(shop, accepted, deliver):
    waiting = accepted("refund_order", REFUND)
    configure(capabilities=held_refund())

    assert (deliver(waiting).status, shop.requests) == ("denied", [])


def test_a_route_that_approvers_were_not_shown_is_not_taken(support, shop, ask, approver):
    with run_http_service() as backup:
        configure(services=[http_service("backup", backup.url)])
        route = refund_order()["endpoint_config"]
        waiting, first = ask(endpoint_config=[route | {"service": "backup"}, route]), approver()
        assert first.queue()[0]["routes"] == [route]

        configure(grants=[grant(resource="backup/*")])
        first.decide(waiting)

        assert (support.finished(waiting)["meta"]["service"], backup.requests) == ("shop", [])


def test_a_rejection_reaches_the_agent_with_its_reason(support, shop, ask, approver):
    waiting, first, second = ask(), approver("first"), approver("second")

    assert first.decide(waiting, False, reason="Already refunded")["state"] == "rejected"

    reply = support.finished(waiting)
    assert reply.outcome == (200, "rejected", "rejected")
    assert reply["error"]["message"] == "A person rejected this call: Already refunded"
    assert (second.decide(waiting).http, first.decide(waiting).http, shop.requests) == (409, 409, [])


def test_a_cancelled_call_leaves_the_queue_and_cannot_be_approved(support, shop, ask, approver):
    waiting, first = ask(), approver()

    assert support.cancel(waiting)["status"] == "cancelled"

    assert (first.queue(), first.decide(waiting).http, shop.requests) == ([], 409, [])


def test_an_undecided_call_expires(support, shop, ask, approver):
    waiting = ask(approval_expires_sec=1)

    assert support.finished(waiting).outcome == (200, "expired", "approval_expired")

    assert (approver().decide(waiting).http, shop.requests) == (409, [])
    request = ApprovalRequest.objects.get()
    assert (request.state, request.sealed_details) == ("expired", None)


def test_an_approval_just_after_expiry_is_refused_before_any_sweep(shop, ask, approver):
    waiting = ask()
    ApprovalRequest.objects.update(expires_at=timezone.now())

    assert (approver().decide(waiting).http, shop.requests) == (409, [])


def test_an_approved_write_is_still_sent_at_most_once(support, shop, ask, approver):
    shop.on("POST", "/refunds", Answer(status=502))
    waiting = ask()

    approver().decide(waiting)

    assert (support.finished(waiting)["status"], len(shop.requests)) == ("unknown", 1)
