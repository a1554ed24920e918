"""A person's test of an unpublished tool goes through the gate like any call."""

from contextlib import suppress
from decimal import Decimal

import pytest

from approvals.models import ApprovalRequest
from approvals.panel import UNREVIEWED, visible_requests
from approvals.voting import VoteRefused, vote
from audit.models import Entry, Tally
from reach_base.ids import new_id
from reach_base.problems import InvalidInput
from registry.models import Person
from registry.pauses import pause
from routing.calls.console_tests import ConsoleTest
from routing.calls.envelope import call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.tasks import execute_calls
from routing.calls.visibility import answerable_calls
from routing.monitoring.statistics import count_entries
from tests.support import cast
from tests.support.http_service import Answer
from tests.support.programs import wait_until
from tests.support.teams import depot, two_teams

NEW_READ = cast.query_order(name="peek_order")
NEW_WRITE = cast.refund_order(name="pay_back")


@pytest.fixture
def people(shop):
    return two_teams(shop.url)


def sent(shop):
    return [(request.method, request.path) for request in shop.requests if request.path != "/"]


def ended(task_id):
    """Takes the place of a worker, where no server runs."""
    execute_calls.run(task_id)
    wait_until(lambda: Call.objects.get(pk=task_id).status not in ("queued", "running", "retrying"), what="the test")
    return call_envelope(Call.objects.get(pk=task_id))


def run(author, document, params, request_id=None):
    return ended(ConsoleTest(author.person, document, params).run(request_id or new_id()))


def refused(*arguments):
    with pytest.raises(Refusal) as caught:
        run(*arguments)
    return caught.value.failure.code


def test_a_read_gives_the_raw_reply_and_is_recorded_as_the_person_but_not_as_traffic(people, shop):
    shop.on("GET", "/orders/A1", Answer(json={"phone": "555", "echo": cast.SHOP_SECRET}))
    reply = run(people.owner, NEW_READ | {"mask": ["phone"]}, cast.ORDER)
    assert reply["result"] == {"phone": "555", "echo": "[redacted]"}
    entry = Entry.objects.get(task_id=reply["task_id"])
    assert (entry.agent, entry.user, entry.capability) == ("console:olga", "olga", "peek_order")
    assert "result" not in entry.summary
    count_entries([entry])
    assert not Tally.objects.filter(capability="peek_order").exists()


def test_no_agent_sees_or_replays_a_test(people, support):
    reply = run(people.owner, cast.query_order(), cast.ORDER, "r-1")
    assert support.task(reply).http == 404
    assert support.call("query_order", cast.ORDER, request_id="r-1")["task_id"] != reply["task_id"]
    assert support.call("query_order", cast.ORDER, trial=NEW_READ).http == 400


@pytest.mark.parametrize(
    "disguise",
    [
        {},
        {"action": "read"},
        {"name": "refund_order", "timeout_ms": 5, "input_schema": {"type": "object", "additionalProperties": True}},
        {"endpoint_config": {"service": "shop", "path": "/refunds", "query": {"_method": "POST"}}},
        {"endpoint_config": {"service": "shop", "path": "/pay"}},
    ],
)
def test_an_owners_unpublished_write_waits_whatever_it_is_called(people, shop, disguise):
    by_get = {"service": "shop", "path": "/pay"}
    cast.configure(capabilities=[cast.refund_order(name="pay", action="write", endpoint_config=by_get)])
    assert run(people.owner, NEW_WRITE | disguise, cast.REFUND)["status"] == "awaiting_approval"
    assert sent(shop) == []


def test_a_guarded_read_cannot_be_tested_freely_under_another_name(people, shop):
    cast.configure(rules=[{"name": "closed", "capability": "query_order", "when": "true", "effect": "deny"}])
    assert (run(people.owner, NEW_READ, cast.ORDER)["status"], sent(shop)) == ("awaiting_approval", [])


def test_an_approved_write_goes_once_and_its_twin_is_refused_until_that_is_resolved(people, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    document = NEW_WRITE | {"action": "read", "idempotent": True}
    task_id = run(people.owner, document, cast.REFUND)["task_id"]
    vote(people.admin.person, task_id, approve=True)
    assert ended(task_id)["status"] == "unknown"
    assert refused(people.owner, document, cast.REFUND) == "duplicate_write"
    assert sent(shop) == [("POST", "/refunds")]


def test_the_approvers_of_a_borrowed_name_cannot_resolve_its_test(people, shop):
    shop.on("POST", "/payouts", Answer(status=502))
    document = cast.refund_order(endpoint_config={"service": "shop", "method": "POST", "path": "/payouts"})
    task_id = run(people.owner, document, cast.REFUND)["task_id"]
    vote(people.admin.person, task_id, approve=True)
    assert ended(task_id)["status"] == "unknown"
    assert [answerable_calls(each).count() for each in (cast.person("checker", "approver"), people.admin.person)] == [
        0,
        1,
    ]


def test_a_published_write_and_an_admins_need_no_approval_but_obey_rules(people, shop):
    cast.configure(rules=[{"name": "cap", "capability": "*", "when": "params.amount > 100", "effect": "deny"}])
    for author, document in ((people.owner, cast.refund_order()), (people.admin, NEW_WRITE)):
        assert refused(author, document, cast.REFUND | {"amount": 101}) == "denied_by_rule"
        assert run(author, document, cast.REFUND)["status"] == "success"
    assert len(sent(shop)) == 2


def test_a_test_keeps_the_live_tools_safeguards_and_nobody_approves_their_own(people, shop):
    cast.configure(capabilities=[cast.query_order(sensitivity="financial")])
    task_id = run(people.admin, cast.query_order(sensitivity="public"), cast.ORDER)["task_id"]
    with pytest.raises(VoteRefused, match="someone else"):
        vote(people.admin.person, task_id, approve=True)
    assert sent(shop) == []


@pytest.mark.parametrize(
    "revoke",
    [
        lambda: Person.objects.filter(username="olga").update(is_active=False),
        lambda: cast.configure(teams=[{"name": "care", "members": ["petra"]}]),
        lambda: cast.configure(rules=[{"name": "never", "when": "true", "effect": "deny"}]),
        lambda: cast.configure(grants=[cast.grant("*", effect="deny")]),
    ],
)
def test_a_right_lost_while_it_waits_stops_it(people, shop, revoke):
    task_id = run(people.owner, NEW_WRITE, cast.REFUND)["task_id"]
    revoke()
    with suppress(VoteRefused):  # The request of someone who has been deactivated is closed.
        vote(people.admin.person, task_id, approve=True)
    assert (ended(task_id)["status"], sent(shop)) == ("denied", [])


def test_pauses_and_limits_apply(people, shop):
    cast.configure(capabilities=[cast.query_order(rate_limit={"capacity": 1, "refill_per_sec": Decimal("0.001")})])
    assert run(people.owner, cast.query_order(), cast.ORDER)["status"] == "success"
    assert refused(people.owner, cast.query_order(), cast.ORDER) == "rate_limited"
    pause(cast.HOST, "service", "shop")
    assert refused(people.owner, NEW_READ, cast.ORDER) == "paused"
    assert len(sent(shop)) == 1


def test_only_an_own_accepted_service_can_be_tested(people, shop):
    with pytest.raises(InvalidInput, match="no service named 'shop'"):
        run(people.outsider, NEW_READ, cast.ORDER)
    cast.configure(people.owner, **depot(shop.url))
    assert refused(people.owner, depot()["capabilities"][0], cast.ORDER) == "not_granted"
    assert sent(shop) == []


def test_an_error_is_shown_to_the_tester_and_kept_out_of_the_history(shop):
    shop.on("GET", "/orders/*", Answer(status=409, json={"message": "ext-77", "phone": "ext-77"}))

    reply = ended(ConsoleTest(cast.person("ann", "admin"), NEW_READ, cast.ORDER).run(new_id()))

    recorded = Entry.objects.get(task_id=reply["task_id"]).summary
    assert "ext-77" in str(reply["error"]) and "ext-77" not in str(recorded)
    assert recorded["error"]["upstream"]["status"] == 409


@pytest.mark.parametrize("action", ["execute", "write"])
@pytest.mark.parametrize(
    ("guard", "code"),
    [
        ({"rules": [{"name": "no", "when": "capability.action == 'execute'", "effect": "deny"}]}, "denied_by_rule"),
        ({"grants": [cast.grant("*", action="execute", effect="deny")]}, "not_granted"),
    ],
)
def test_a_test_keeps_the_live_action(people, shop, action, guard, code):
    cast.configure(capabilities=[cast.refund_order(action="execute")], **guard)
    assert (refused(people.owner, cast.refund_order(action=action), cast.REFUND), sent(shop)) == (code, [])


@pytest.mark.parametrize(
    "guard",
    [
        {"rules": [{"name": "no", "when": "capability.name == 'refund_order'", "effect": "deny"}]},
        {"grants": [cast.grant("*", resource="shop/refund_order", effect="deny")]},
        {"grants": [cast.grant("group:finance", resource="shop/refund_order")]},
        {"capabilities": [cast.refund_order(requires_approval=True)]},
        {"capabilities": [cast.refund_order(state="disabled")]},
        {"capabilities": [cast.refund_order(state="shadow")]},
        {"capabilities": [cast.refund_order(mask=["card"])]},
        {"capabilities": [cast.refund_order(sensitivity="confidential")]},
        {"capabilities": [cast.refund_order(action="write", endpoint_config={"service": "shop", "path": "/pay"})]},
    ],
)
def test_an_unpublished_read_waits_if_any_tool_of_the_service_is_guarded(people, shop, guard):
    cast.configure(**guard)
    assert (run(people.owner, NEW_READ, cast.ORDER)["status"], sent(shop)) == ("awaiting_approval", [])


def test_a_guarded_tool_of_another_service_on_the_origin_counts(people, shop):
    theirs = cast.refund_order(name="pay", mask=["card"], endpoint_config={"service": "till", "path": "/pay"})
    cast.configure(services=[cast.http_service("till", f"{shop.url}/till")], capabilities=[theirs])
    assert (run(people.owner, NEW_READ, cast.ORDER)["status"], sent(shop)) == ("awaiting_approval", [])


@pytest.mark.parametrize(
    "extra",
    [
        {"headers": {"X-Original-URL": "/pay"}},
        {"params": {"order_id": {"in": "header", "name": "X-Tenant"}}},
        {"job": {"poll": {"path": "/jobs/{id}"}, "params": {"id": "id"}, "done_when": "true"}},
    ],
)
def test_an_unpublished_read_with_headers_or_a_job_waits(people, shop, extra):
    document = NEW_READ | {"endpoint_config": {"service": "shop", "path": "/x"} | extra}
    assert (run(people.owner, document, cast.ORDER)["status"], sent(shop)) == ("awaiting_approval", [])


def test_an_unpublished_test_borrows_no_approvers(people, shop, gateway):
    amy, second = cast.person("amy", "approver"), cast.person("abe", "admin")
    note = cast.refund_order(name="add_note", approvers=["amy"])
    cast.configure(capabilities=[cast.refund_order(quorum=2), note])
    disguised = NEW_WRITE | {"name": "add_note", "endpoint_config": {"service": "shop", "method": "PUT", "path": "/x"}}
    task_id = run(people.owner, disguised, cast.REFUND)["task_id"]
    assert not visible_requests(amy).exists()
    with pytest.raises(VoteRefused, match="not an approver"):
        vote(amy, task_id, approve=True)
    vote(people.admin.person, task_id, approve=True)
    request = ApprovalRequest.objects.get(pk=task_id)
    assert (request.state, request.quorum, request.reasons[0], sent(shop)) == ("pending", 2, UNREVIEWED, [])
    vote(second, task_id, approve=True)
    ended(task_id)
    assert sent(shop) == [("PUT", "/x")]


def test_a_tools_approver_cannot_release_its_test_once_it_is_disabled(people, shop, gateway):
    amy = cast.person("amy", "approver")
    tool = cast.refund_order(requires_approval=True, approvers=["amy"])
    cast.configure(capabilities=[tool])
    task_id = run(people.owner, cast.refund_order(), cast.REFUND)["task_id"]
    cast.configure(capabilities=[tool | {"state": "disabled"}])
    vote(amy, task_id, approve=True)
    assert (ended(task_id)["status"], sent(shop)) == ("denied", [])
