from contextlib import suppress
from decimal import Decimal

import pytest
from django.db import OperationalError
from django.utils import timezone
from standardwebhooks import Webhook

from audit.alerts import delivery, outbox
from audit.models import Alert, Delivery, Entry
from reach_base import exact_json
from registry import callbacks
from registry.access.keys import create_personal_key, revoke_key
from registry.models import Agent, Grant, Key
from routing.calls import interventions
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.recovery.withdrawn_callers import end_held_calls
from routing.calls.retention.erasure import erase_user
from tests.support.cast import HOST, ORDER, REFUND, agent_key, configure, person, query_order
from tests.support.contract_calls import everything_stored
from tests.support.http_service import RESET, Answer, run_http_service
from tests.support.programs import wait_until
from tests.support.receivers import SECRET
from tests.support.samples import assert_like, samples


class Receiver:
    def __init__(self, service):
        self.service = service
        self.url = f"{service.url}/reach"

    def register(self, **changes):
        configure(agents=[{"name": "support", "callback_urls": [self.url], "callback_secret": SECRET} | changes])

    def events(self, count):
        """Verified, once that many have come."""

        def arrived():
            send_what_waits()
            return len(self.service.requests) >= count

        wait_until(arrived, what="the callbacks")
        for request in self.service.requests:
            Webhook(SECRET).verify(request.body, dict(request.headers))
        return [request.json() for request in self.service.requests]


@pytest.fixture
def receiver(support):
    with run_http_service() as service:
        registered = Receiver(service)
        registered.register()
        yield registered


@pytest.fixture
def waiting(support, shop, receiver):
    """A callback that its receiver has turned away once, and would now accept."""
    shop.on("GET", "*", Answer(json={"customer": "Zoë Quill"}))
    receiver.service.on("POST", "*", Answer(status=503, headers={"Retry-After": "3600"}), Answer())
    support.call("query_order", ORDER, callback_url=receiver.url, context={"user_id": "u-7"})
    return wait_until(Delivery.objects.exclude(error="").first)


def send_what_waits():
    """Takes the server's part, so as not to wait for its next look or for a retry's time."""
    for channel in set(outbox.waiting().values_list("channel", flat=True)):
        outbox.waiting().update(due_at=timezone.now())
        delivery.send_next(channel, callbacks.directory)


def test_a_callback_holds_the_exact_envelope_in_the_form_that_the_manual_shows(support, shop, receiver):
    *_, shown = samples("callbacks.md", "yaml", "sh", "python", "sh", "json")
    result = {"status": "shipped", "total": Decimal("12345678901234567.10")}
    shop.on("GET", "*", Answer(json=result))

    reply = support.call("query_order", ORDER, callback_url=receiver.url)

    [event] = receiver.events(1)
    assert event["data"] == support.task(reply) and event["data"]["result"] == result
    assert_like(exact_json.loads(shown), event)


def test_every_kind_of_ending_is_announced_once(support, shop, receiver, ask, approver, accepted, deliver):
    shop.on("GET", "/orders/none", Answer(status=404))
    shop.on("POST", "*", RESET)
    named = {"callback_url": receiver.url}
    replies = [support.call("query_order", {"order_id": order}, **named) for order in ("A1", "none")]
    replies.append(support.call("refund_order", REFUND, **named))
    configure(capabilities=[query_order(state="shadow")])
    replies.append(support.call("query_order", ORDER, **named))
    held = [ask(REFUND | {"amount": amount}, named) for amount in range(5)]
    approver().decide(held[0], approve=False)
    support.cancel(held[1])
    Call.objects.filter(pk=held[2]["task_id"]).update(expires_at=timezone.now())
    Call.objects.filter(pk=held[3]["task_id"]).update(encrypted_request=b"altered")
    approver().decide(held[3])
    crashed = accepted("refund_order", REFUND | {"amount": 9}, status="running", sending_mark=1, **named)
    configure(delete=Grant.objects.all())
    approver().decide(held[4])
    for reply in (held[2], crashed):
        deliver(reply)

    ended = [support.finished(reply) for reply in (*replies, *held, crashed)]

    assert [envelope["status"] for envelope in ended] == [
        *("success", "failed", "unknown", "shadowed"),
        *("rejected", "cancelled", "expired", "failed", "denied", "unknown"),
    ]
    told = {event["data"]["task_id"]: event["data"] for event in receiver.events(len(ended))}
    assert told == {envelope["task_id"]: envelope for envelope in ended} and Delivery.objects.count() == len(ended)

    interventions.resolve(person("ada", "admin"), crashed["task_id"], applied=False)
    last = receiver.events(len(ended) + 1)[-1]
    assert (last["type"], last["data"]["meta"]["resolution"]) == ("call.resolved", "not_applied")


def test_a_call_does_not_end_unless_its_callback_is_stored(receiver, ask, monkeypatch):
    def fail(*_, **__):
        raise OperationalError("the disk is full")

    reply = ask(request={"callback_url": receiver.url})
    monkeypatch.setattr(outbox, "post", fail)

    with pytest.raises(OperationalError):
        interventions.cancel(reply["task_id"])

    assert Call.objects.get().status == "awaiting_approval" and not Entry.objects.filter(kind="call").exists()


def test_only_the_agents_own_addresses_are_accepted(support, shop, receiver):
    others = f"{receiver.service.url}/other"
    receiver.register(name="stranger", callback_urls=[others])

    for url in (others, f"{receiver.url}/", f"{receiver.url}?a=1", f"{receiver.url}/../other", receiver.url[:-1]):
        assert support.call("query_order", ORDER, callback_url=url).outcome == (
            403,
            "denied",
            "callback_not_registered",
        )
    assert support.call("query_order", ORDER, callback_url=receiver.url, dry_run=True)["status"] == "shadowed"

    assert not (shop.requests or Call.objects.exists() or Delivery.objects.exists())


def test_it_is_retried_under_one_id_whatever_the_failure_and_follows_no_redirect(support, shop, receiver):
    failures = [RESET, Answer(status=404), Answer(status=401), Answer(status=307, headers={"Location": shop.url})]
    receiver.service.on("POST", "*", *failures, Answer(status=204))

    support.call("query_order", ORDER, callback_url=receiver.url)

    assert len(receiver.events(5)) == wait_until(Delivery.objects.filter(state="success").first).attempts == 5
    assert len({request.headers["webhook-id"] for request in receiver.service.requests}) == 1
    assert [request.method for request in shop.requests] == ["GET"]


def test_gone_is_final_and_raises_an_alert(support, receiver):
    receiver.service.on("POST", "*", Answer(status=410))

    support.call("query_order", ORDER, callback_url=receiver.url)

    assert "support" in wait_until(Alert.objects.filter(kind="delivery_failed").first).message
    assert Delivery.objects.get().state == "failed"


def test_a_waiting_result_is_not_in_clear_and_holds_up_no_other_address(support, receiver, waiting):
    assert "Quill" not in repr(bytes(waiting.encrypted_message)) + str(vars(waiting))
    assert SECRET not in everything_stored()
    second = f"{receiver.service.url}/second"
    receiver.register(callback_urls=[receiver.url, second])

    support.call("query_order", ORDER, callback_url=second)

    receiver.events(2)
    assert receiver.service.requests[1].path == "/second"


@pytest.mark.parametrize(
    "revoke",
    [
        lambda receiver: receiver.register(callback_urls=[f"{receiver.url}/new"]),
        lambda receiver: receiver.register(enabled=False),
        lambda receiver: configure(agents=[{"name": "support"}]),
        lambda receiver: configure(delete=[Agent.objects.get(name="support")]),
        lambda receiver: erase_user(HOST, "u-7"),
    ],
    ids=["address changed", "agent disabled", "callbacks removed", "agent deleted", "user erased"],
)
def test_what_waits_is_withdrawn_by_a_revocation(receiver, waiting, revoke):
    revoke(receiver)
    receiver.register()

    waiting.refresh_from_db()
    assert (waiting.state, bytes(waiting.encrypted_message), len(receiver.service.requests)) == ("withdrawn", b"", 1)


def test_a_call_that_ends_after_a_revocation_tells_nobody(receiver, ask):
    first, second, third = (ask(REFUND | {"amount": n}, {"callback_url": receiver.url})["task_id"] for n in range(3))

    def state_after_ending(task_id):
        with suppress(Refusal):  # A periodic job may already have ended it, for want of a caller.
            interventions.cancel(task_id)
        send_what_waits()
        return wait_until(Delivery.objects.filter(about=task_id).exclude(finished_at=None).first).state

    receiver.register(callback_urls=[f"{receiver.url}/new"])
    assert state_after_ending(first) == "failed"
    receiver.register(enabled=False)
    assert state_after_ending(second) == "failed"
    configure(delete=[Agent.objects.get(name="support")])
    receiver.register()
    agent_key("support")
    # If that job ended it while the agent was disabled, the deletion may have withdrawn its callback.
    assert state_after_ending(third) in ("failed", "withdrawn")
    assert not receiver.service.requests


def test_an_agent_with_no_live_key_is_told_nothing_until_it_has_one(receiver, ask):
    ask(request={"callback_url": receiver.url})
    revoke_key(HOST, Key.objects.get(agent__name="support"))
    bob = person("bob")
    configure(end_users=[{"user_id": "emp-42", "person": "bob"}])
    receiver.register(personal_keys=["*"])
    create_personal_key(HOST, bob, "support")

    end_held_calls()
    send_what_waits()

    assert "revoked" in wait_until(Delivery.objects.exclude(error="").first).error and not receiver.service.requests
    agent_key("support")
    assert receiver.events(1)[0]["data"]["status"] == "denied"


def test_a_write_is_guarded_until_its_callback_has_been_accepted(support, shop, receiver):
    receiver.service.on("POST", "*", Answer(status=503))
    support.call("refund_order", REFUND, background=True, callback_url=receiver.url)
    wait_until(Delivery.objects.exclude(error="").exists)

    assert support.call("refund_order", REFUND).outcome == (409, "failed", "duplicate_write")

    receiver.service.on("POST", "*", Answer())
    receiver.events(len(receiver.service.requests) + 1)
    assert (support.call("refund_order", REFUND)["status"], len(shop.requests)) == ("success", 2)
