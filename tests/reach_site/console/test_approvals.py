"""The approval pages, without their script."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from approvals.models import ApprovalRequest, Vote
from approvals.views import PAGE_SIZE
from audit.models import Entry
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.http_service import Answer

QUEUE, UPDATES = "/admin/approvals/", "/admin/approvals/updates/"


def page_of(reply):
    return f"{QUEUE}{reply['task_id']}/"


def shown(html):
    return [":".join(card) for card in re.findall(r'<article[^>]* id="(\w+)" data-revision="(\w*)"', html)]


@pytest.fixture
def amy(store):
    return Visitor("amy", "approver")


def test_the_queue_is_home_only_to_someone_who_is_just_an_approver(ask, amy, admin):
    ask()
    assert amy.get("/admin/").url == QUEUE
    assert "1 call is waiting for approval" in admin.read("/admin/")
    assert "waiting for approval" not in Visitor("aud", "auditor").read("/admin/")


def test_a_request_shows_what_an_approver_needs(ask, amy, support):
    support.call("query_order", cast.ORDER, trace_id="t-1")
    ask(request={"trace_id": "t-1", "context": {"purpose": "late delivery"}}, quorum=2)
    page = amy.read(QUEUE)
    for text in (
        *("support", "No user is named", "late delivery", "always needs approval", "money back", "/refunds"),
        *("query_order", "minutes left", "0 of 2 approvals", "The quorum cannot be met"),
    ):
        assert text in page
    assert not re.findall(r"<script(?![^>]*\bsrc=\"/)", page)


@pytest.mark.parametrize(("roles", "status"), [(["owner"], 403), (["auditor"], 403), ([], 403), (["approver"], 404)])
def test_only_a_tools_approvers_see_and_decide(ask, amy, shop, roles, status):
    reply, other = ask(approvers=["amy"]), Visitor("olga", *roles)
    assert other.get(page_of(reply)).status_code == other.send(page_of(reply), decision="approve").status_code == status
    for answer in other.get(QUEUE), other.get(UPDATES, {"page": 1, "shown": shown(amy.read(QUEUE))}):
        assert answer.status_code == (200 if status == 404 else 403)
        assert not re.search("refund_order|minutes left", answer.text)
    assert (Vote.objects.count(), shop.requests) == (0, [])


def test_no_link_and_no_forged_post_decides(ask, amy, support):
    reply = ask()
    token = amy.open_form(page_of(reply))["csrfmiddlewaretoken"]
    amy.read(page_of(reply), decision="approve", csrfmiddlewaretoken=token)
    assert amy.post(page_of(reply), {"decision": "approve"}).status_code == 403
    assert Visitor().get(page_of(reply)).url == f"/admin/login/?next={page_of(reply)}"
    assert (Vote.objects.count(), support.task(reply)["status"]) == (0, "awaiting_approval")


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        ({"reason": "Typed"}, "Decision: This field is required"),
        ({"decision": "approve", "reason": "Typed" * 101}, "at most 500 characters"),
        ({"decision": "approve", "reason": "Typed\x00"}, "Null characters"),
    ],
)
def test_a_bad_decision_is_explained_and_keeps_the_reason(ask, amy, sent, error):
    page = amy.submit(page_of(ask()), **sent).text
    assert error in page
    assert ">Typed" in page
    assert not Vote.objects.exists()


def test_nobody_approves_their_own_call(ask, amy):
    cast.configure(end_users=[{"user_id": "u-1", "person": "amy"}])
    path = page_of(ask(request={"context": {"user_id": "u-1"}}))
    assert 'value="approve" disabled' in amy.read(path)
    assert "made for you" in amy.submit(path, decision="approve").text
    assert not Vote.objects.exists()


def test_a_decided_request_tells_every_approver_who_decided_and_how_it_ended(ask, amy, admin, support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    reply, late = ask(sensitivity="financial"), Visitor("bob", "approver")
    opened = late.open_form(page_of(reply))
    assert "refund_order always needs approval" in admin.read(url(Call.objects.get()))
    amy.submit(page_of(reply), decision="approve", reason="Photo seen")
    support.finished(reply)
    page = late.submit(page_of(reply), opened, decision="reject").text
    for text in ("too late", "<strong>amy</strong>", "Photo seen", "Unknown", "502", "A1"):
        assert text in page
    assert 'name="decision"' not in page
    for row in Call.objects.get(), Entry.objects.get(kind="call"):
        assert re.search("Held because.*always needs.*Risk score.*35.*Approved by.*amy", admin.read(url(row)), re.S)


def test_an_overdue_request_offers_no_decision(ask, amy):
    path = page_of(ask())
    ApprovalRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert "not decided in time" in amy.read(path)
    assert 'name="decision"' not in amy.read(path) + amy.read(QUEUE)


def test_a_damaged_request_does_not_break_the_queue(ask, amy):
    ask()
    ApprovalRequest.objects.update(user="someone else")
    assert re.search('has been altered.*value="approve" disabled', amy.read(QUEUE), re.S)


def test_a_long_request_is_decided_only_where_all_of_it_is_shown(ask, amy):
    reply = ask({"order_id": "x" * 50_000 + "END", "amount": 1})
    assert 'name="decision"' not in amy.read(QUEUE)
    assert "x" * 50_000 + "END" in amy.read(page_of(reply))


def test_a_lost_right_reaches_an_open_page(ask, amy):
    reply = ask()
    cards = shown(amy.read(QUEUE))
    cast.configure(capabilities=[cast.refund_order(requires_approval=True, approvers=["bob"])])
    change = amy.get(UPDATES, {"shown": cards}).json()["changes"][reply["task_id"]]
    assert (change["approve"], change["reject"]) == (False, False)


def test_hundreds_of_requests_cost_no_more_queries_than_a_page_of_them(ask, amy):
    ask()
    first = ApprovalRequest.objects.get()

    def queries_with_more(numbers):
        for number in numbers:
            copy = ApprovalRequest(**ApprovalRequest.objects.values().get(pk=first.pk) | {"task_id": f"z{number}"})
            copy.encrypt_details(first.details)
            copy.save()
        with CaptureQueriesContext(connection) as loading:
            cards = shown(amy.read(QUEUE))
        loaded = len(loading)
        with CaptureQueriesContext(connection) as polling:
            assert amy.get(UPDATES, {"page": 1, "shown": cards}).json()["cards"] == []
        return loaded, len(polling)

    amy.read(QUEUE)  # Django caches content types on their first use.
    few = queries_with_more(range(PAGE_SIZE))
    assert queries_with_more(range(PAGE_SIZE, 300)) == few
    assert few[1] < 25
    assert len(shown(amy.read(QUEUE, page=16))) == len(shown(amy.read(QUEUE, page=10**30))) == 1
