from decimal import Decimal

import pytest

from audit.models import Alert, Entry
from reach_base.problems import InvalidInput
from registry.models import Capability, Rule
from registry.version import changing_registry
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, configure, query_order


def rule(when, effect="deny", **changes):
    return {"name": "cap", "capability": "refund_order", "when": when, "effect": effect} | changes


@pytest.mark.parametrize(("amount", "http"), [("5000", 200), ("5000.00", 200), ("5000.0000000000000001", 403)])
def test_a_deny_rule_compares_exactly(support, shop, amount, http):
    configure(rules=[rule("params.amount > 5000")])

    assert support.call("refund_order", REFUND | {"amount": Decimal(amount)}).http == http
    assert len(shop.requests) == (http == 200)


def test_no_amount_is_rounded_under_a_rule_that_computes(support, shop):
    configure(rules=[rule("params.amount > 50 * 100")])

    reply = support.call("refund_order", REFUND | {"amount": Decimal("5000.0000000000000001")})

    assert (reply.outcome, shop.requests) == ((403, "denied", "denied_by_rule"), [])


@pytest.mark.parametrize(
    ("when", "http"), [("double(params.amount) * double(100) >= 115.0", 403), ("0.1 + 0.2 > 0.3", 200)]
)
def test_a_rule_computes_with_decimals_exactly(support, shop, when, http):
    configure(rules=[rule(when)])

    assert support.call("refund_order", REFUND | {"amount": Decimal("1.15")}).http == http
    assert len(shop.requests) == (http == 200)


def test_a_denial_explains_itself_in_the_error_the_history_and_a_dry_run(support):
    configure(rules=[rule("params.amount > 10", description="Large refunds go through finance.")])
    reasons = ["denied by rule cap: Large refunds go through finance"]

    for dry_run in (False, True):
        reply = support.call("refund_order", REFUND, dry_run=dry_run)
        assert (reply.outcome, reply["error"]["reasons"]) == ((403, "denied", "denied_by_rule"), reasons)
    assert [entry.detail["reasons"] for entry in Entry.objects.filter(kind="refusal")] == [reasons] * 2
    assert support.call("query_order", ORDER)["status"] == "success"


def test_a_rule_can_hold_a_call_and_a_denial_beats_a_hold(support, shop):
    configure(rules=[rule("params.amount > 10", "approve", name="a-review"), rule("params.amount > 100")])

    statuses = [support.call("refund_order", REFUND | {"amount": amount})["status"] for amount in (10, 11, 101)]

    assert (statuses, len(shop.requests)) == (["success", "awaiting_approval", "denied"], 1)


@pytest.mark.parametrize("effect", ["deny", "approve"])
@pytest.mark.parametrize("when", ["params.missing > 1", "params.order_id > 1", "params.amount", "1 / 0 == 1"])
def test_an_error_or_a_non_boolean_denies(support, shop, when, effect):
    configure(rules=[rule("true", effect, capability="refund_*")])
    with changing_registry():  # Saving would refuse some of these, but a rule may be older than its tool's schema.
        Rule.objects.update(when=when)

    assert support.call("refund_order", REFUND).outcome == (403, "denied", "rule_error")
    assert (shop.requests, Call.objects.count()) == ([], 0)


@pytest.mark.parametrize(
    "when",
    [
        "context.purpose == 'audit' && context.user_id == 'u-7' && context.conversation_id == ''",
        "agent.name == 'support' && agent.type == 'assistant'",
        "'staff' in user.groups && user.level == 4 && user.id == 'u-7'",
        "capability.action == 'write' && capability.services == ['shop'] && capability.sensitivity == 'internal'",
        "capability.name == 'refund_order' && capability.tags == [] && capability.label == ''",
    ],
)
def test_what_a_rule_can_read(support, when):
    configure(rules=[rule(when)], end_users=[{"user_id": "u-7", "groups": ["staff"], "level": 4}])

    reply = support.call("refund_order", REFUND, context={"user_id": "u-7", "purpose": "audit"})

    assert reply["error"]["code"] == "denied_by_rule"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (rule("params.amount >"), r"rules\[0\].when: is not valid CEL at line 1"),
        (rule("amount > 1"), "uses 'amount', which is none of params, context"),
        (rule("has(params.amont)"), "uses params.amont, which does not exist; did you mean 'amount'"),
        (rule("context.user == 'x'"), "did you mean 'user_id'"),
        (rule("true", capability="refund_ordr"), "did you mean 'refund_order'"),
        (rule("true", "allow"), 'effect: must be one of "deny", "approve"'),
    ],
)
def test_a_rule_is_checked_when_saved(shop, entry, message):
    with pytest.raises(InvalidInput, match=message):
        configure(rules=[entry])
    assert not Rule.objects.exists()


def test_a_capability_cannot_leave_its_rule_behind(shop):
    configure(rules=[rule("has(params.amount)")])

    with pytest.raises(InvalidInput, match="rule 'cap' would break"):
        configure(delete=Capability.objects.filter(name="refund_order"))
    with pytest.raises(InvalidInput, match=r"rule 'cap' would break: uses params\.amount"):
        configure(capabilities=[query_order(name="refund_order")])


@pytest.fixture
def export(support):
    configure(
        capabilities=[query_order(name="export_customers", sensitivity="restricted", purposes=["data_export"])],
        end_users=[{"user_id": "senior", "level": 3}],
    )
    return lambda **context: support.call("export_customers", ORDER, context=context)


def test_a_bulk_export_of_restricted_data_during_an_enquiry_is_refused_and_raises_one_alert(shop, export):
    for _ in range(2):
        reply = export(purpose="order_enquiry", user_id="senior")

    assert (reply.outcome, reply["error"]["risk_score"]) == ((403, "denied", "risk_too_high"), 85)
    assert reply["error"]["reasons"] == ["risk score 85 (restricted data +35, the wrong purpose +50)"]
    assert (Alert.objects.get().kind, shop.requests) == ("risky_call", [])
    assert Entry.objects.filter(code="risk_too_high").last().detail["risk_score"] == 85


def test_the_same_export_for_its_own_purpose_only_waits(export):
    assert export(purpose="data_export")["status"] == "awaiting_approval"


def test_leaving_out_the_user_and_the_purpose_gains_nothing(export):
    assert export()["error"]["code"] == "risk_too_high"
    assert export(user_id="senior")["meta"]["approval"]["reasons"][1].startswith("risk score 60")


@pytest.mark.parametrize("sensitivity", ["public", "internal", "confidential", "financial", "restricted"])
def test_with_no_purposes_listed_risk_stops_nothing(support, sensitivity):
    configure(capabilities=[query_order(sensitivity=sensitivity, requires_approval=False)])

    assert support.call("query_order", ORDER, context={"purpose": "anything"})["status"] == "success"
