from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals.models import ApprovalRequest
from approvals.panel import panels_of
from tests.support.api import Api
from tests.support.approval_fixtures import Approver
from tests.support.cast import ORDER, REFUND, configure, refund_order, shop_manifest
from tests.support.http_service import run_http_service
from tests.support.programs import wait_until

SIGNING_SECRET = "whsec_" + "A" * 32


def test_a_waiting_call_survives_a_kill(installation):
    with run_http_service() as shop:
        installation.apply(shop_manifest(shop.url) | {"capabilities": [refund_order(requires_approval=True)]})
        installation.run("user", "first", "--role", "approver")
        first = Approver(installation.url, installation.run("key", "--user", "first").stdout.strip())
        support = Api(installation.url, installation.key("support"))
        installation.start()
        waiting = support.call("refund_order", REFUND)

        installation.kill()
        installation.start()

        assert (support.task(waiting, wait=1.5)["status"], shop.requests) == ("awaiting_approval", [])
        first.decide(waiting)
        assert (support.finished(waiting)["status"], len(shop.requests)) == ("success", 1)


def test_approvers_are_told_and_then_reminded_once_without_the_parameters(gateway, support, ask):
    with run_http_service() as receiver:
        configure(channels=[{"name": "hook", "type": "webhook", "url": receiver.url, "secret": SIGNING_SECRET}])

        waiting = ask(REFUND | {"order_id": "private-order"}, approval_expires_sec=8)

        wait_until(lambda: len(receiver.requests) == 2)
        assert support.finished(waiting)["status"] == "expired"
        assert [request.json()["type"] for request in receiver.requests] == ["approval.requested", "approval.reminder"]
        for request in receiver.requests:
            assert f"{gateway.url}/admin/approvals/{waiting['task_id']}/" in request.body.decode()
            assert b"private-order" not in request.body


def test_requests_that_are_listed_together_keep_their_own_panels_and_earlier_calls(support, ask, approver):
    first = approver()
    support.call("query_order", ORDER, trace_id="t-1")
    ask(request={"trace_id": "t-1", "context": {"user_id": "first"}})
    support.call("refund_order", REFUND | {"amount": 1}, trace_id="t-2")

    listed = [(each["trace_id"], each["may_approve"], len(each["earlier_calls"])) for each in first.queue()]

    assert listed == [("t-1", False, 1), ("t-2", True, 0)]
    with CaptureQueriesContext(connection) as for_one:
        panels_of(ApprovalRequest.objects.all()[:1])
    with CaptureQueriesContext(connection) as for_both:
        panels_of(ApprovalRequest.objects.all())
    assert len(for_both) == len(for_one)


def test_tools_of_one_service_keep_their_own_approvers_in_the_queue(support, approver):
    first, second = approver("first"), approver("second")
    named = {"to_first": ["first"], "to_second": ["second"], "to_anyone": []}
    configure(capabilities=[refund_order(name=name, requires_approval=True, approvers=named[name]) for name in named])
    for name in named:
        support.call(name, REFUND)

    assert [each["capability"] for each in first.queue()] == ["to_first", "to_anyone"]
    assert [each["capability"] for each in second.queue()] == ["to_second", "to_anyone"]
