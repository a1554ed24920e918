"""A server that other tests started may share this store, and may send any message."""

import time
from datetime import timedelta
from itertools import pairwise
from threading import Event

import pytest
from django.db import transaction
from django.utils import timezone

from audit.alerts import outbox
from audit.alerts.delivery import delivering, send_next
from audit.alerts.outbox import withdraw
from audit.models import Alert, ChannelLease, Delivery
from reach_base.messages import Message
from reach_site.jobs import clean_up
from registry.channels import directory, notify
from registry.models import Channel
from tests.support import cast
from tests.support.history import database_dump
from tests.support.http_service import HANG, Answer
from tests.support.programs import wait_until
from tests.support.receivers import SECRET, TOKEN, channel, run_mail_server, run_vendors

MESSAGE = Message("Approve refund_order", (("User", "customer-4711"),), "https://reach.example/1", "Review")


@pytest.fixture
def vendors(store):
    with delivering(directory), run_vendors() as service:
        cast.configure(channels=[channel(service, "webhook")])
        yield service


def announce(times=1, **options):
    with transaction.atomic():
        for _ in range(times):
            notify("approval.requested", MESSAGE, **options)


def states():
    return list(Delivery.objects.order_by("pk").values_list("state", flat=True))


def wait_for_errors(count=1):
    wait_until(lambda: Delivery.objects.exclude(error="").count() == count)


def let_pass(**span):
    with transaction.atomic():
        for delivery in outbox.waiting():
            moved = {name: getattr(delivery, name) - timedelta(**span) for name in ("created_at", "due_at")}
            Delivery.objects.filter(pk=delivery.pk).update(**moved)
        for lease in ChannelLease.objects.all():
            ChannelLease.objects.filter(pk=lease.pk).update(free_at=lease.free_at - timedelta(**span))
    outbox.wake_up.set()


def test_a_message_goes_only_if_its_transaction_commits(vendors):
    with transaction.atomic():
        announce()
        transaction.set_rollback(True)
    announce()
    wait_until(lambda: states() == ["success"])
    assert [request.json()["title"] for request in vendors.requests] == [MESSAGE.title]
    assert not Delivery.objects.get().encrypted_message


def test_only_enabled_subscribed_channels_of_that_service_hear(vendors):
    cast.configure(
        services=[cast.http_service(name, vendors.url) for name in ("shop", "vault")],
        channels=[
            channel(vendors, "slack", services=["shop"]),
            channel(vendors, "wecom", services=["vault"]),
            channel(vendors, "feishu", enabled=False),
            channel(vendors, "dingtalk", events=[]),
        ],
    )
    announce(service_names=["shop"])
    wait_until(lambda: states() == ["success"] * 2)
    assert sorted(request.path.split("/")[1] for request in vendors.requests) == ["slack", "webhook"]


def test_mail_goes_to_the_fixed_list_or_else_to_each_approver(vendors):
    with run_mail_server() as server:
        server.refusals["gone@example.com"] = "550 No such user"
        cast.configure(channels=[server.channel(), server.channel(name="fixed", to=["ops@example.com"])])
        announce(emails=["gone@example.com", "ann@example.com", "", "bo@example.com", "ann@example.com"])
        wait_until(lambda: "queued" not in states())
    assert sorted(server.recipients) == [["ann@example.com"], ["bo@example.com"], ["ops@example.com"]]
    assert Delivery.objects.get(state="failed").recipient == "gone@example.com"


def test_a_passing_failure_backs_off_and_is_sent_again_under_the_same_id(vendors):
    vendors.on("POST", "*", Answer(status=503), Answer(status=200))
    announce()
    wait_for_errors()
    delivery = Delivery.objects.get()
    assert delivery.due_at - delivery.created_at > timedelta(seconds=3)
    assert b"customer-4711" not in bytes(delivery.encrypted_message)
    assert not [secret for secret in (TOKEN, SECRET) if secret in str(vars(delivery))]
    let_pass(seconds=5)
    wait_until(lambda: states() == ["success"])
    assert [request.headers["webhook-id"] for request in vendors.requests] == [delivery.uid] * 2
    assert not Alert.objects.exists()


def test_retry_after_pauses_the_whole_channel(vendors):
    vendors.on("POST", "*", Answer(status=429, headers={"Retry-After": "120"}), Answer(status=200))
    announce(3)
    wait_for_errors()
    let_pass(seconds=100)
    send_next("webhook", directory)
    assert len(vendors.requests) == 1
    let_pass(seconds=20)
    wait_until(lambda: states() == ["success"] * 3)


def test_permanent_failures_are_not_repeated_and_share_one_alert(vendors):
    vendors.on("POST", "*", Answer(status=410))
    announce(3)
    wait_until(lambda: states() == ["failed"] * 3)
    assert len(vendors.requests) == 3
    assert "channel webhook" in Alert.objects.get().message


def test_a_lasting_failure_raises_one_alert_and_is_given_up(vendors):
    vendors.on("POST", "*", Answer(status=500))
    announce(2)
    wait_for_errors(2)
    let_pass(minutes=6)
    wait_until(lambda: Alert.objects.exists() and not outbox.waiting().filter(due_at__lte=timezone.now()).exists())
    assert states() == ["queued"] * 2
    let_pass(hours=6)
    wait_until(lambda: states() == ["failed"] * 2)
    assert "channel webhook" in Alert.objects.get().message
    assert "HTTP 500" in Delivery.objects.first().error and "HTTP 500" not in database_dump()


def test_withdrawing_drops_only_what_still_waits_about_that_task(vendors):
    announce(about="a")
    wait_until(lambda: states() == ["success"])
    with transaction.atomic():
        for task in ("a", "b", ""):
            announce(about=task)
        withdraw("a")
        withdraw("")
    wait_until(lambda: states() == ["success", "withdrawn", "success", "success"])
    assert len(vendors.requests) == 3


def test_a_message_withdrawn_on_the_wire_is_not_tried_again(vendors):
    withdrawn = Event()
    vendors.on("POST", "*", lambda request: withdrawn.wait(30) and Answer(status=500))
    announce(about="a")
    wait_until(lambda: vendors.requests)
    withdraw("a")
    withdrawn.set()
    wait_until(lambda: ChannelLease.objects.get().holder == "")
    assert states() == ["withdrawn"]


@pytest.mark.parametrize("deleted", [False, True])
def test_a_channel_that_is_disabled_or_deleted_takes_its_messages_along(vendors, deleted):
    with transaction.atomic():
        announce()
        if deleted:
            cast.configure(delete=Channel.objects.all())
        else:
            cast.configure(channels=[channel(vendors, "webhook", enabled=False)])
    assert (states(), vendors.requests) == (["withdrawn"], [])


def test_a_corrected_channel_does_not_wait_out_the_old_pause(vendors):
    vendors.on("POST", "/webhook/*", Answer(status=503, headers={"Retry-After": "9999"}))
    announce()
    wait_for_errors()
    cast.configure(channels=[channel(vendors, "webhook", url=f"{vendors.url}/corrected")])
    let_pass(seconds=4)
    wait_until(lambda: states() == ["success"])


def test_a_message_cannot_be_pointed_at_another_recipient(vendors):
    with transaction.atomic():
        announce()
        Delivery.objects.update(recipient="eve@example.com")
    wait_until(lambda: states() == ["failed"])
    assert not vendors.requests


def test_a_hanging_channel_holds_up_no_other(vendors):
    vendors.on("POST", "/slack/*", HANG)
    cast.configure(channels=[channel(vendors, "slack")])
    announce(3)
    wait_until(lambda: states().count("success") == 3)
    assert not Delivery.objects.exclude(error="").exists()


def test_two_processes_send_each_message_once_and_keep_the_rate_limit(gateway, vendors):
    times = []
    vendors.on("POST", "/slack/*", lambda request: times.append(time.monotonic()) or Answer(body="ok"))
    cast.configure(channels=[channel(vendors, "slack")])
    announce(5)
    wait_until(lambda: states() == ["success"] * 10)
    assert len(vendors.requests) == 10
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1


def test_only_old_finished_rows_are_pruned(store):
    now = timezone.now()
    for days in (31, 29):
        Delivery.objects.create(state="success", finished_at=now - timedelta(days=days), about=str(days))
    Delivery.objects.create(due_at=now + timedelta(hours=1), about="waiting")
    clean_up()
    assert sorted(Delivery.objects.values_list("about", flat=True)) == ["29", "waiting"]
