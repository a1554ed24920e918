import time
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator

from approvals.models import ApprovalRequest, Vote
from audit.history.entries import is_authentic
from audit.models import Alert, Entry
from reach_base.problems import InvalidInput
from registry.access.people import save_person
from registry.manifests.files import export_manifest
from registry.models import Team
from registry.roles import Author
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, http_service, person, query_order, refund_order


def test_a_call_waits_and_runs_once_approved(support, shop, ask, approver, in_parallel):
    first = approver()
    support.call("query_order", ORDER, trace_id="t-1")
    params = REFUND | {"amount": Decimal("12345678901234567.10")}
    waiting = ask(params, {"trace_id": "t-1", "context": {"user_id": "u-7", "purpose": "complaint"}})
    poll = in_parallel.submit(support.finished, waiting)

    (item,) = first.queue()
    assert (item["agent"], item["user_id"], item["purpose"], item["params"]) == ("support", "u-7", "complaint", params)
    assert item["reasons"] == waiting["meta"]["approval"]["reasons"] == ["refund_order always needs approval"]
    assert [(call["capability"], call["params"]) for call in item["earlier_calls"]] == [("query_order", ORDER)]
    assert len(shop.requests) == 1

    assert first.decide(waiting, reason="Checked the receipt")["state"] == "approved"

    assert (poll.result()["status"], poll.result()["meta"]["approval"]["notes"]) == ("success", ["Checked the receipt"])
    assert [request.json() for request in shop.requests[1:]] == [params]
    vote, outcome = Entry.objects.filter(task_id=waiting["task_id"]).order_by("id")
    assert (vote.actor, vote.status, outcome.approvers) == ("first", "approved", ["first"])
    assert outcome.detail["held_because"] == item["reasons"]
    assert is_authentic(vote) and is_authentic(outcome)
    assert first.queue() == []


def test_replies_fit_the_published_description(support, ask, approver):
    first, waiting, described = approver(), ask(), support.get("/v1/openapi.json")
    replies = [("Envelope", waiting), ("Approvals", first.get("/v1/approvals")), ("Approval", first.decide(waiting))]
    for name, reply in [*replies, ("Envelope", support.finished(waiting)), ("Token", support.post("/v1/tokens", {}))]:
        Draft202012Validator(described["components"]["schemas"][name]).validate(reply)


def test_the_timeout_starts_at_release(support, ask, approver):
    waiting = ask(timeout_ms=800)
    time.sleep(1)

    approver().decide(waiting)

    assert support.finished(waiting)["status"] == "success"


DELETE = {"service": "shop", "method": "DELETE", "path": "/orders/{order_id}"}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"name": "delete_order"}, "deletes something"),
        ({"name": "Delete_Order"}, "deletes something"),
        ({"endpoint_config": DELETE}, "deletes something"),
        ({"endpoint_config": [query_order()["endpoint_config"], DELETE], "action": "read"}, "deletes something"),
        ({"sensitivity": "financial"}, "is marked financial"),
        ({"sensitivity": "restricted"}, "is marked restricted"),
    ],
)
def test_deletions_and_sensitive_calls_wait_unless_an_admin_waives_that(support, shop, changes, reason):
    capability = query_order(**changes)
    name = capability["name"]
    configure(capabilities=[capability])

    assert support.call(name, ORDER)["meta"]["approval"]["reasons"] == [f"{name} {reason}"]
    assert support.call(name, {"order_id": "B"}, dry_run=True)["meta"]["approval"]["reasons"] == [f"{name} {reason}"]
    assert shop.requests == []

    outcome = configure(capabilities=[capability | {"requires_approval": False}])
    assert f"runs without approval although it {reason}" in outcome.notes[0]
    assert support.call(name, {"order_id": "C"})["status"] == "success"


def test_an_owner_cannot_waive_approval(shop):
    owner = Author.of(person("maker", "owner"))
    financial = refund_order(sensitivity="financial", action="write")
    configure(
        teams=[{"name": "care", "members": ["maker"]}],
        services=[http_service("shop", shop.url, team="care")],
        capabilities=[financial],
    )

    for change in ({"requires_approval": False}, {"approvers": ["maker"]}):
        with pytest.raises(InvalidInput, match="only an admin"):
            configure(owner, capabilities=[financial | change])
    assert configure(owner, capabilities=[financial | {"sensitivity": "public"}]).changes == [], "it waits for review"


def test_a_quorum_needs_different_people(support, shop, ask, approver):
    first, second = approver("first"), approver("second")
    waiting = ask(quorum=2)

    assert [first.decide(waiting)["state"] for _ in range(2)] == ["pending", "pending"]
    assert (support.task(waiting)["status"], shop.requests) == ("awaiting_approval", [])
    assert second.decide(waiting)["state"] == "approved"

    assert support.finished(waiting)["status"] == "success"
    assert Entry.objects.get(kind="call").approvers == ["first", "second"]


def test_an_approval_can_be_taken_back_until_the_quorum_is_met(support, ask, approver):
    first, second = approver("first"), approver("second")
    waiting = ask(quorum=2)

    first.decide(waiting)
    first.decide(waiting, False)

    assert second.decide(waiting).outcome == (409, "failed", "already_decided")
    assert support.task(waiting)["status"] == "rejected"


def test_the_vote_of_someone_who_has_lost_the_right_does_not_count(ask, approver):
    first, second, third = map(approver, ["first", "second", "third"])
    waiting = ask(quorum=2)
    first.decide(waiting)

    save_person(HOST, "first", active=False)

    assert [each.decide(waiting)["state"] for each in (second, third)] == ["pending", "approved"]


def test_a_quorum_raised_meanwhile_applies_and_a_lowered_one_does_not(ask, approver):
    first = approver()
    raised, lowered = ask(), ask(REFUND | {"amount": 1}, quorum=2)

    assert first.decide(raised)["state"] == "pending"
    configure(capabilities=[refund_order(requires_approval=True)])
    assert first.decide(lowered)["state"] == "pending"


def test_a_quorum_that_cannot_be_met_is_pointed_out(ask, approver):
    first = approver()

    assert (
        "quorum of 2 on capability refund_order cannot be met"
        in configure(capabilities=[refund_order(quorum=2)]).notes[0]
    )
    for amount in (1, 2):
        ask(REFUND | {"amount": amount}, quorum=2)

    assert Alert.objects.get().kind == "quorum_unreachable"
    assert [item["quorum_reachable"] for item in first.queue()] == [False, False]


@pytest.mark.parametrize("quorum", [1, 3])
def test_simultaneous_clicks_count_right_and_run_it_once(support, shop, ask, approver, in_parallel, quorum):
    people = [approver(f"person-{number}") for number in range(6)]
    waiting = ask(quorum=quorum)

    replies = list(in_parallel.map(lambda each: each.decide(waiting), people * 2))

    assert {reply.http for reply in replies} == {200, 409}
    assert (support.finished(waiting)["status"], len(shop.requests)) == ("success", 1)
    assert Vote.objects.count() == len(Entry.objects.get(kind="call").approvers) == quorum


def test_approving_races_with_rejecting_and_cancelling_and_the_record_agrees(support, shop, ask, approver, in_parallel):
    first, second = approver("first"), approver("second")
    for amount in range(12):
        waiting = ask(REFUND | {"amount": amount})
        moves = [(first.decide, waiting), (second.decide, waiting, False), (support.cancel, waiting)]

        racing = [in_parallel.submit(*move) for move in moves[amount % 3 :] + moves[: amount % 3]]

        assert {move.result().http for move in racing} <= {200, 409}
        status, state = support.finished(waiting)["status"], ApprovalRequest.objects.get(pk=waiting["task_id"]).state
        sent = [request for request in shop.requests if request.json()["amount"] == amount]
        assert (state, status, len(sent)) in {
            ("approved", "success", 1),
            ("approved", "cancelled", 0),
            ("rejected", "rejected", 0),
            ("cancelled", "cancelled", 0),
        }


@pytest.mark.parametrize("user_id", ["emp-42", "EMP-42 ", "Boss", "boss@example.com"])
def test_nobody_approves_a_call_made_for_them(support, ask, approver, user_id):
    boss, other = approver("boss", "admin"), approver("other")
    save_person(HOST, "boss", email="boss@example.com")
    configure(end_users=[{"user_id": "emp-42", "person": "boss"}])
    waiting = ask(request={"context": {"user_id": user_id}})

    assert [item["may_approve"] for item in boss.queue() + other.queue()] == [False, True]
    assert boss.decide(waiting).outcome == (403, "denied", "own_call")
    assert other.decide(waiting)["state"] == "approved"


@pytest.mark.parametrize(
    ("on_service", "on_capability", "deciders"),
    [
        ([], [], {"boss", "first", "second"}),
        (["first", "reader"], [], {"boss", "first"}),
        (["team:finance"], [], {"boss", "second"}),
        (["first"], ["team:finance"], {"boss", "second"}),
    ],
)
def test_who_may_decide(support, shop, ask, approver, on_service, on_capability, deciders):
    roles = {"boss": "admin", "first": "approver", "second": "approver", "reader": "auditor", "maker": "owner"}
    people = {name: approver(name, role) for name, role in roles.items()}
    configure(
        teams=[{"name": "finance", "members": ["second", "maker"]}],
        services=[http_service("shop", shop.url, approvers=on_service, team="finance")],
    )
    waiting = ask(approvers=on_capability, quorum=5)

    assert {name for name, api in people.items() if api.get("/v1/approvals").get("approvals")} == deciders
    assert {name for name, api in people.items() if api.decide(waiting).http == 200} == deciders
    assert configure(**export_manifest()).changes == []


def test_a_team_that_approves_cannot_be_deleted(shop):
    configure(teams=[{"name": "finance"}], capabilities=[refund_order(approvers=["team:finance"])])

    with pytest.raises(InvalidInput, match="team finance is still an approver of refund_order"):
        configure(delete=Team.objects.all())


def test_an_agents_key_or_token_approves_nothing(support, ask):
    waiting, token = ask(), support.post("/v1/tokens", {})["token"]

    for bearer in (support.key, token):
        headers = {"Authorization": f"Bearer {bearer}"}
        reply = support.post(f"/v1/approvals/{waiting['task_id']}/decision", {"approve": True}, headers=headers)
        assert reply.http == 401
    assert not Vote.objects.exists()


@pytest.mark.parametrize("body", [{}, {"approve": "false"}, {"approve": True, "reason": "x" * 501}, []])
def test_a_malformed_decision_decides_nothing(ask, approver, body):
    assert approver().post(f"/v1/approvals/{ask()['task_id']}/decision", body).http == 400
    assert not Vote.objects.exists()


def test_another_agent_cannot_plant_earlier_calls_in_a_trace(stranger, ask, approver):
    configure(grants=[grant("stranger")])
    stranger.call("query_order", ORDER, trace_id="t-1")
    ask(request={"trace_id": "t-1"})

    assert approver().queue()[0]["earlier_calls"] == []
