"""What becomes of a run's finished steps when the key that began it stops working."""

from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import Alert, Entry
from registry.access import keys
from registry.models import Grant, Key
from registry.version import changing_registry
from routing.calls.models import Call
from tests.support import cast
from tests.support.api import Api
from tests.support.flows import bodies, define, sent, step, undo, waited_for, workflow
from tests.support.http_service import Answer
from tests.support.programs import wait_until

RESERVE = step("reserve", compensate=undo(what="R"))
PAY = step("pay", needs=["reserve"])


def revoke():
    for key in Key.objects.filter(agent__isnull=False):
        keys.revoke_key(cast.HOST, key)


def expire():
    with changing_registry():
        Key.objects.update(expires_at=timezone.now() - timedelta(seconds=1))


def delete():
    with changing_registry():
        Key.objects.all().delete()


def open_to_personal_keys(*subjects):
    cast.configure(agents=[{"name": "support", "personal_keys": list(subjects)}])


def ended(reply):
    return wait_until(Call.objects.filter(pk=reply["task_id"], finished_at__isnull=False).first, what="the run's end")


@pytest.fixture
def error_after(shop, held):
    """Does something while a run's `reserve` is with the shop, and gives the error that the run ends with."""
    shop.on("POST", "/reserve", held)

    def interrupt(reply, *happenings):
        held.wait_for()
        for happen in happenings:
            happen()
        held.release()
        return ended(reply).outcome["error"]

    return interrupt


@pytest.fixture
def laptop(gateway, shop):
    ann = cast.person("ann")
    cast.configure(end_users=[{"user_id": "emp-42", "person": "ann"}])
    open_to_personal_keys("*")
    return Api(gateway.url, keys.create_personal_key(cast.HOST, ann, "support"))


@pytest.mark.parametrize("end_key", [revoke, expire, delete])
def test_a_workflow_stops_and_is_undone(support, shop, error_after, end_key):
    define(RESERVE, PAY)

    error = error_after(support.call("flow", background=True), end_key)

    assert (error["code"], error["side_effect"], sent(shop)) == ("key_revoked", "none", ["reserve", "undo"])
    assert not Alert.objects.exists()


@pytest.mark.parametrize("end_key", [revoke, open_to_personal_keys], ids=["revoked", "suspended"])
def test_a_personal_keys_workflow_is_undone_for_its_user(laptop, shop, error_after, end_key):
    define(RESERVE, PAY)

    error = error_after(laptop.call("flow", background=True), end_key)

    assert (error["code"], sent(shop)) == ("key_revoked", ["reserve", "undo"])
    assert Entry.objects.get(kind="call", capability="undo").user == "emp-42"


def test_a_workflow_is_undone_after_its_token_has_expired_and_its_key_is_revoked(gateway, support, shop, error_after):
    define(RESERVE, PAY)
    scope = {"user_id": "emp-42", "capabilities": ["flow", "reserve", "pay", "undo"], "expires_in": 3}
    task = Api(gateway.url, support.post("/v1/tokens", scope)["token"])

    error = error_after(
        task.call("flow", background=True), lambda: wait_until(lambda: task.get("/v1/tools").http == 401), revoke
    )

    assert (error["code"], sent(shop)) == ("key_revoked", ["reserve", "undo"])


def test_a_compensation_that_was_already_waiting_is_sent(support, shop, approver):
    shop.on("POST", "/pay", Answer(status=422))
    define(RESERVE | {"compensate": undo("held")}, PAY)
    reply = support.call("flow")

    revoke()
    approver().decide(waited_for(reply))

    assert (ended(reply).outcome["error"]["side_effect"], sent(shop)) == ("none", ["reserve", "pay", "held"])


def test_a_compensation_that_is_a_workflow_makes_its_steps(support, shop, error_after):
    cast.configure(workflows=[workflow(step("undo"), step("ship", needs=["undo"]), name="send_back")])
    define(RESERVE | {"compensate": undo("send_back")}, PAY)

    error_after(support.call("flow", background=True), revoke)

    assert sent(shop) == ["reserve", "undo", "ship"]


@pytest.mark.parametrize(
    ("forbid", "code"),
    [
        (lambda: cast.configure(agents=[{"name": "support", "enabled": False}]), "agent_disabled"),
        (lambda: cast.configure(delete=Grant.objects.filter(resource="shop/*")), "not_granted"),
        (lambda: cast.configure(end_users=[{"user_id": "emp-42", "enabled": False}]), "user_disabled"),
    ],
    ids=["agent", "grant", "user"],
)
def test_nothing_is_undone_that_the_agent_itself_may_no_longer_do(support, shop, error_after, forbid, code):
    define(RESERVE, PAY)

    error = error_after(support.call("flow", background=True, context={"user_id": "emp-42"}), revoke, forbid)

    assert (error["not_undone"], sent(shop)) == (["reserve"], ["reserve"])
    assert code in Alert.objects.get(kind="compensation_failed").message


def test_a_plans_compensations_are_not_sent_since_the_keys_holder_chose_them(support, shop, error_after):
    error = error_after(support.post("/v1/plans", {"steps": [RESERVE, PAY], "async": True}), revoke)

    assert (error["code"], error["not_undone"], sent(shop)) == ("key_revoked", ["reserve"], ["reserve"])
    assert Alert.objects.get().kind == "compensation_failed"


def test_a_workflow_inside_a_plan_is_still_undone(support, shop, error_after):
    define(step("ship", compensate=undo(what="S")))
    steps = [step("flow"), RESERVE | {"needs": ["flow"]}, PAY]

    error = error_after(support.post("/v1/plans", {"steps": steps, "async": True}), revoke)

    assert (error["not_undone"], bodies(shop, "undo")) == (["reserve"], [{"what": "S"}])
