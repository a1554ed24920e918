from decimal import Decimal

import pytest

from audit.history.entries import is_authentic
from audit.models import Alert, Entry
from registry.access.keys import create_key
from registry.models import Grant
from tests.support import flows
from tests.support.api import Api
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, person, refund_order
from tests.support.http_service import Answer


def test_a_repeated_request_id_returns_the_first_call(support, shop):
    first = support.call("refund_order", REFUND, request_id="r-1")
    respelled = {"amount": Decimal("25.00"), "order_id": "A1"}

    assert support.call("refund_order", respelled, request_id="r-1") == first
    body = {"capability": "refund_order", "params": REFUND}
    assert support.post("/v1/call", body, headers={"Idempotency-Key": '"r-1"'}) == first
    assert support.post("/v1/call", body | {"request_id": "r-2"}, headers={"Idempotency-Key": "r-1"}).http == 400
    assert len(shop.requests) == 1


def test_a_repeat_learns_the_outcome_even_after_the_grant_is_gone(support):
    first = support.call("refund_order", REFUND, request_id="r-1")
    configure(delete=Grant.objects.all())

    assert support.call("refund_order", REFUND, request_id="r-1") == first


@pytest.mark.parametrize(
    ("name", "params", "fields"),
    [
        ("query_order", ORDER, {}),
        ("refund_order", REFUND | {"amount": Decimal("25.000000000000000000000000000000001")}, {}),
        ("refund_order", REFUND, {"context": {"user_id": "someone"}}),
    ],
)
def test_a_request_id_cannot_be_reused_for_something_else(support, shop, name, params, fields):
    support.call("refund_order", REFUND, request_id="r-1")

    assert support.call(name, params, request_id="r-1", **fields).outcome == (409, "failed", "request_id_conflict")
    assert len(shop.requests) == 1


def test_a_request_id_is_per_agent_and_a_refusal_does_not_use_it_up(support, stranger, shop):
    assert stranger.call("refund_order", REFUND, request_id="r-1").http == 403
    assert support.call("refund_order", ORDER, request_id="r-1").http == 422
    configure(grants=[grant("stranger")])

    replies = [api.call("refund_order", REFUND, request_id="r-1") for api in (support, stranger)]

    assert [reply["status"] for reply in replies] == ["success"] * 2
    assert len(shop.requests) == 2


@pytest.mark.parametrize("name", ["refund_order", "repeatable_refund"])
def test_simultaneous_repeats_make_one_call(support, shop, in_parallel, name):
    configure(capabilities=[refund_order(name="repeatable_refund", idempotent=True)])

    replies = list(in_parallel.map(lambda _: support.call(name, REFUND, request_id="r-1"), range(20)))

    assert len({reply["task_id"] for reply in replies}) == 1
    assert (support.finished(replies[0])["status"], len(shop.requests)) == ("success", 1)


def test_simultaneous_identical_writes_with_new_ids_run_once(support, shop, held, in_parallel):
    shop.on("POST", "/refunds", held)

    def refund(number):
        return support.call("refund_order", REFUND, request_id=f"r-{number}", background=True)

    accepted, *refused = sorted(in_parallel.map(refund, range(20)), key=lambda reply: reply.http)

    assert {(*reply.outcome, reply["error"]["task_id"]) for reply in refused} == {
        (409, "failed", "duplicate_write", accepted["task_id"])
    }
    held.release()
    assert (support.finished(accepted)["status"], len(shop.requests)) == ("success", 1)
    assert support.call("refund_order", REFUND)["status"] == "success", "its caller has heard the outcome"


def test_only_an_identical_write_is_a_duplicate(support, shop):
    shop.on("POST", "/refunds", Answer(status=502), Answer(json={}))
    support.call("refund_order", REFUND)

    assert support.call("refund_order", REFUND).http == 409
    assert support.call("refund_order", REFUND, dry_run=True).http == 409
    assert support.call("refund_order", REFUND | {"amount": 26})["status"] == "success"
    assert support.call("refund_order", REFUND, context={"user_id": "other"})["status"] == "success"
    assert support.call("refund_order", REFUND, allow_duplicate=True)["status"] == "success"


def test_a_write_made_with_allow_duplicate_still_guards_against_a_plain_one(support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    unknown = support.call("refund_order", REFUND, allow_duplicate=True)

    assert support.call("refund_order", REFUND)["error"]["task_id"] == unknown["task_id"]


@pytest.fixture
def unknown(support, shop):
    shop.on("POST", "/refunds", Answer(status=502), Answer(json={}))
    return support.call("refund_order", REFUND)


def resolve(gateway, key, reply, **body):
    return Api(gateway.url, key).post(f"/v1/tasks/{reply['task_id']}/resolution", body)


@pytest.mark.parametrize(("role", "applied", "side_effect"), [("admin", True, "applied"), ("approver", False, "none")])
def test_a_resolution_is_added_once_and_frees_the_guard(gateway, support, unknown, role, applied, side_effect):
    key = create_key(HOST, person("checker", role))

    assert resolve(gateway, key, unknown, applied=applied, note="Seen in the ledger").http == 200
    assert resolve(gateway, key, unknown, applied=not applied).outcome == (409, "failed", "not_resolvable")

    seen = support.task(unknown)
    assert (seen["status"], seen["error"]["side_effect"]) == ("unknown", side_effect)
    entry = Entry.objects.get(kind="resolution")
    assert (entry.actor, entry.summary["note"], is_authentic(entry)) == ("checker", "Seen in the ledger", True)
    assert Alert.objects.get().closed_by == "checker"
    assert support.call("refund_order", REFUND)["status"] == "success"


def test_nobody_else_resolves(gateway, support, unknown):
    keys = [support.key, create_key(HOST, person("reader", "auditor")), create_key(HOST, person("maker", "owner"))]

    assert [resolve(gateway, key, unknown, applied=False).http for key in keys] == [401, 403, 404]
    assert support.call("refund_order", REFUND).http == 409


def test_an_idempotent_write_in_doubt_is_not_reported_as_done_under_its_old_key(gateway, support, shop):
    card, replies = {"state": "active"}, {}

    def set_card(request):
        """Honours the key, and loses its first answer."""
        if (key := request.headers["Idempotency-Key"]) not in replies:
            card.update(request.json())
            replies[key] = Answer(json=dict(card))
        return Answer(status=502) if len(shop.requests) == 1 else replies[key]

    configure(capabilities=[flows.tool("set_card", idempotent=True, retries=0)])
    shop.on("POST", "/set_card", set_card)
    in_doubt, _, again = (support.call("set_card", {"state": state}) for state in ("blocked", "active", "blocked"))

    assert (again.outcome, again["error"]["earlier"]) == ((409, "failed", "duplicate_write"), in_doubt)
    resolve(gateway, create_key(HOST, person("checker", "admin")), in_doubt, applied=True)
    assert (support.call("set_card", {"state": "blocked"})["status"], card) == ("success", {"state": "blocked"})


def test_of_two_overlapping_idempotent_writes_the_second_is_refused_and_each_key_is_a_call_s_own(support, shop, held):
    configure(capabilities=[refund_order(idempotent=True)])
    shop.on("POST", "/refunds", held)
    first = support.call("refund_order", REFUND, request_id="r-1", background=True)

    second = support.call("refund_order", REFUND, request_id="r-2", background=True)
    assert (second.outcome, second["error"]["task_id"]) == ((409, "failed", "duplicate_write"), first["task_id"])

    meant = support.call("refund_order", REFUND, background=True, allow_duplicate=True)
    held.wait_for(2)
    keys = {request.headers["Idempotency-Key"].strip('"') for request in shop.requests}
    assert keys == {first["task_id"], meant["task_id"]}


def test_a_workflow_of_idempotent_writes_is_not_run_again_while_one_is_in_doubt(support, shop):
    workflow = {"name": "settle", "steps": [{"id": "pay", "capability": "refund_order", "params": REFUND}]}
    grants = [grant(action="execute", resource="workflow/settle")]
    configure(capabilities=[refund_order(idempotent=True, retries=0)], workflows=[workflow], grants=grants)
    shop.on("POST", "/refunds", Answer(status=502))

    first = support.call("settle", background=True)

    assert support.call("settle")["error"]["task_id"] == first["task_id"]
