"""The forms for approvals, rules and end users, and the page that says what they add up to."""

from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import Alert, Entry
from registry import pauses
from registry.access.approvers import named_approvers
from registry.lifecycle import authoring
from registry.models import Agent, Capability, EndUser, Key, Person, Rule, Service
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.flows import define, step
from tests.support.teams import waiting

pytestmark = pytest.mark.usefixtures("teams")
CHECK = "/admin/access-check/"
CAP = {"name": "cap", "capability": "refund_order", "when": "params.amount > 5000", "effect": "deny"}


def refund():
    return Capability.objects.get(name="refund_order")


def test_each_choice_of_approval_is_saved_and_survives_other_edits(admin, owner):
    for choice, stored in (("False", False), ("True", True), ("", None)):
        admin.submit(url(refund()), requires_approval=choice)
        admin.submit(url(refund()), description=f"Edited {choice}")
        owner.submit(url(refund()), tags=f"tag{choice}")
        owner.submit(url(refund()), requires_approval="" if stored else "True", quorum=9)
        assert (refund().requires_approval, refund().quorum, refund().tags) == (stored, 1, [f"tag{choice}"])
        authoring.discard(cast.HOST, [each.pk for each in waiting()])


def test_approvers_are_ticked_and_kept_after_losing_the_role(admin):
    cast.person("amy", "approver")
    for row in refund(), Service.objects.get(name="shop"):
        admin.submit(url(row), approvers=["amy", "team:care"])
    cast.person("amy")
    for row in refund(), Service.objects.get(name="shop"):
        assert "Saved" in admin.submit(url(row), description="Edited").text
        assert named_approvers(row) == ["amy", "team:care"]


@pytest.mark.parametrize(
    ("when", "error"), [("params.amount >", "not valid CEL"), ("params.amont > 1", "amount"), ("", "required")]
)
def test_a_rules_mistake_is_shown_beside_its_condition(admin, when, error):
    assert error in errors(admin.submit("/admin/registry/rule/add/", **CAP | {"when": when}))["when"]
    assert not Rule.objects.exists()
    admin.submit("/admin/registry/rule/add/", **CAP)
    assert "Nothing was changed" in admin.submit(url(Rule.objects.get())).text


def test_an_end_user_is_linked_to_a_person_and_unlinked(admin):
    admin.submit("/admin/registry/enduser/add/", user_id="u/1", groups="a\r\nb", level=3, person="ann")
    user = EndUser.objects.get(user_id="u/1", level=3, enabled=True, person__username="ann")
    assert user.groups == ["a", "b"]
    assert "u/1" in admin.read(url(Person.objects.get(username="ann")))
    assert "u/1" in admin.read("/admin/registry/enduser/", q="ann")
    admin.submit(url(user), person="")
    assert EndUser.objects.get().person is None


def test_a_key_is_made_for_some_days_and_then_shown_as_expired(admin):
    keys = "/admin/registry/key/"
    assert "between 1 and" in errors(admin.submit(f"{keys}add/", holder="agent:support", days=0))["days"]
    admin.submit(f"{keys}add/", holder="agent:support", days=30)
    key = Key.objects.get()
    assert f"{timezone.now() + timedelta(days=30):%Y-%m-%d}" in admin.read(url(key))
    assert key.prefix in admin.read(keys, state="active")
    Key.objects.update(expires_at=timezone.now())
    assert "Expired" in admin.read(url(key))
    assert [key.prefix in admin.read(keys, state=state) for state in ("active", "expired")] == [False, True]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ({"capability": "query_order", "params": "order_id: A1"}, ["Allowed", "allow support * shop/*", "shop-key"]),
        ({"agent": "stranger"}, ["Denied", "no grant lets stranger"]),
        ({}, ["Needs approval", "unless a rule", "2 of: amy, ann", "risk score 60", "params.amount &gt; 5000"]),
        ({"user_id": "amy", "purpose": "refund"}, ["2 of: ann", "Quorum cannot be met"]),
        ({"purpose": "gossip"}, ["Denied", "risk_too_high"]),
        ({"params": "{order_id: A1, amount: 5000.0000000000000001}"}, ["Denied", "denied by rule cap"]),
        ({"params": "order_id: A1"}, ["Denied", "invalid_params", "amount"]),
        ({"params": "[1]"}, ["Give names with their values"]),
    ],
)
def test_the_access_check_explains_and_stores_nothing(admin, question, answer):
    auditor, _ = Visitor("aud", "auditor"), cast.person("amy", "approver")
    tool = cast.refund_order(sensitivity="financial", purposes=["refund"], quorum=2)
    cast.configure(capabilities=[tool], rules=[CAP])
    entries = Entry.objects.count()
    page = auditor.submit(CHECK, **{"agent": "support", "capability": "refund_order"} | question).text
    assert [text for text in answer if text not in page] == []
    assert (Entry.objects.count(), Call.objects.count(), Alert.objects.count()) == (entries, 0, 0)


def test_the_access_check_knows_of_aliases_steps_and_emergency_stops(admin):
    def check(capability, params=""):
        return admin.submit(CHECK, agent="support", capability=capability, params=params).text

    spaced = {"type": "object", "required": ["order id"], "properties": {"order id": {"type": "integer"}}}
    route = {"service": "shop", "path": "/orders"}
    big = CAP | {"name": "big", "when": "params.amount > 50", "effect": "approve"}
    cast.configure(capabilities=[cast.query_order(input_schema=spaced, endpoint_config=route)], rules=[CAP, big])
    define(
        step("first", "refund_order", {"order_id": "A1", "amount": "${input.amount}"}),
        step("second", "refund_order", {"order_id": "A1", "amount": "${first.rest}"}),
    )

    assert "Allowed" in check("query_order", 'order_id: "7"')
    assert "Step first (refund_order) failed: Not allowed: denied by rule cap" in check("flow", "amount: 6000")
    assert "step first: rule big" in check("flow", "amount: 60")
    small = check("flow", "amount: 5")
    assert "unless a step below" in small and "its parameters depend on the result of first" in small
    pauses.pause(cast.HOST, "writes")
    assert "An operator has paused all writes" in check("flow")


def test_the_access_check_is_offered_to_admins_and_auditors_alone(admin, owner):
    assert f"{CHECK}?agent=support" in admin.read(url(Agent.objects.get(name="support")))
    assert f"{CHECK}?capability=refund_order" in admin.read(url(refund()))
    assert CHECK not in owner.read(url(refund()))
    for person in owner, Visitor("amy", "approver"):
        assert person.get(CHECK).status_code == person.send(CHECK, agent="support").status_code == 403
