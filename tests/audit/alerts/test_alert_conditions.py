"""Each alert that stands for a condition clears with its cause, and comes back with it."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import transaction
from django.utils import timezone

from audit.admin.alerts import acknowledge
from audit.alerts import outbox, prune_alerts, raise_alert
from audit.alerts.kinds import KINDS
from audit.history import sealing, verification
from audit.models import Alert, Delivery, Entry, PeriodicJob, Tally, Verification
from reach_base.messages import Message
from reach_site.jobs import MONITORING
from registry.models import Capability, CapabilityVersion, Channel, Person
from registry.pauses import pause, resume
from routing.calls.models import Call
from routing.monitoring.conditions import CONDITIONS, clear_alerts, raise_missing_alerts
from tests.support import cast, traffic
from tests.support.http_service import Answer
from tests.support.programs import wait_until
from tests.support.receivers import channel, run_vendors

pytestmark = pytest.mark.usefixtures("shop")
WARNING = Alert.Severity.WARNING


def standing():
    """The kinds of the alerts that still stand after a moment has passed, and every condition was looked at."""
    Alert.objects.update(seen_at=timezone.now() - timedelta(seconds=2))
    clear_alerts()
    raise_missing_alerts()
    return sorted(Alert.objects.exclude(standing=None).values_list("kind", flat=True))


def test_every_kind_either_clears_or_is_one_of_three_events():
    derived = {kind for condition in CONDITIONS for kind in condition.kinds} | {job.name for job in MONITORING}
    assert {name for name, kind in KINDS.items() if kind.clears} == derived & KINDS.keys()
    assert KINDS.keys() - derived == {"late_outcome", "retries_exhausted", "risky_call"}


def test_an_event_after_an_acknowledgement_is_a_new_alert():
    for _ in range(2):
        raise_alert("risky_call", WARNING, "Look")
    acknowledge(Alert.objects.all(), "ann")
    raise_alert("risky_call", WARNING, "Look")
    assert list(Alert.objects.order_by("pk").values_list("acknowledged", flat=True)) == [True, False]


def test_an_unresolved_call_has_one_alert_for_as_long_as_it_is_unresolved(support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    support.call("refund_order", cast.REFUND)
    Alert.objects.all().delete()
    assert standing() == ["unknown_outcome"]
    acknowledge(Alert.objects.all(), "ann")
    Alert.objects.update(closed_at=timezone.now() - timedelta(days=100))
    prune_alerts()
    assert (standing(), Alert.objects.get().acknowledged) == (["unknown_outcome"], True)
    Call.objects.update(resolution="applied")
    assert standing() == []


def test_a_quorum_alert_follows_the_approvers_and_the_waiting_calls(support):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True, quorum=2)])
    cast.person("ann", "admin")
    support.call("refund_order", cast.REFUND, background=True)
    assert standing() == ["quorum_unreachable"]
    acknowledge(Alert.objects.all(), "ann")
    cast.person("bob", "approver")
    assert standing() == []

    support.call("refund_order", cast.REFUND, background=True, context={"user_id": "Bob"})
    assert standing() == ["quorum_unreachable"]
    cast.person("cy", "approver")
    assert standing() == []
    Person.objects.filter(username="cy").update(is_active=False)
    assert (standing(), Alert.objects.count()) == (["quorum_unreachable"], 3)


def test_a_verification_alert_clears_once_the_history_verifies_again():
    sealing.seal()
    first = Entry.objects.filter(position=1)
    for occurrence in (1, 2):
        first.update(agent="forged")
        verification.verify()
        assert (standing(), Alert.objects.count()) == (["failed_verification"], occurrence)
        acknowledge(Alert.objects.all(), "ann")
        first.update(agent="")
        assert standing() == ["failed_verification"]
        verification.verify_some()
        verification.verify_some()
        assert standing() == []


def test_a_fault_that_pruning_reported_is_cleared_only_by_a_later_check():
    verification.verify()
    Verification.objects.update(all_checked_since=timezone.now() - timedelta(minutes=1))
    sealing.alert("Entry 1 was altered.")
    assert standing() == ["failed_verification"]
    verification.verify()
    assert standing() == []


def test_an_expiry_alert_follows_the_date():
    found = []
    for days in (13, -1, 15, -1):
        cast.configure(credentials=[cast.shop_key(expires_at=f"{timezone.now() + timedelta(days=days):%Y-%m-%d}")])
        found.append(standing())
        acknowledge(Alert.objects.all(), "ann")
    assert found == [["credential_expiring"], ["credential_expired"], [], ["credential_expired"]]


def test_a_channels_alert_clears_when_a_message_arrives_or_the_channel_is_disabled(gateway):
    def send(status):
        vendors.on("POST", "*", Answer(status=status))
        outbox.post("webhook", "approval.requested", Message("Look"))
        wait_until(lambda: not outbox.waiting().exists())
        return standing()

    with run_vendors() as vendors:
        cast.configure(channels=[channel(vendors, "webhook")])
        assert [send(410), send(200), send(410)] == [["delivery_failed"], [], ["delivery_failed"]]
    Delivery.objects.create(channel="webhook", recipient="another", state="success", finished_at=timezone.now())
    assert standing() == ["delivery_failed"]
    Channel.objects.update(enabled=False)
    assert standing() == []


def test_alerts_about_tools_do_not_wait_for_the_next_check():
    cast.configure(capabilities=[cast.query_order(name="failing")])
    CapabilityVersion.objects.update(created_at=timezone.now() - timedelta(days=15))
    traffic.calls(20, "error", capability="failing")
    traffic.run_checks()
    assert standing() == ["error_rate", "low_traffic", "low_traffic"]
    traffic.calls(1)
    Capability.objects.exclude(name="query_order").update(state="disabled")
    assert standing() == []
    traffic.run_checks()
    assert standing() == []


def test_a_mask_alert_goes_with_the_mask_and_comes_back_with_it(support, shop):
    shop.on("GET", "/orders/*", Answer(json={"wage": 5}))
    for _ in range(2):
        cast.configure(capabilities=[cast.query_order(mask=["salary"])])
        support.call("query_order", cast.ORDER)
        wait_until(lambda: standing() == ["mask_unmatched"])
        cast.configure(capabilities=[cast.query_order(mask=["wage"])])
        assert standing() == []


def test_a_changed_tools_alert_clears_when_the_tool_works_again():
    raise_alert("tool_changed", WARNING, "Held", service="shop", subject="query_order")
    assert standing() == ["tool_changed"]
    traffic.calls(1, ago=-timedelta(minutes=5))
    assert standing() == []


@pytest.mark.parametrize(("stopped", "code", "outcome"), [(True, "paused", "refused"), (False, "expired", "error")])
def test_a_call_that_expires_under_an_emergency_stop_is_turned_away(support, shop, stopped, code, outcome):
    cast.configure(capabilities=[cast.query_order(retries=0, retry_later_sec=[600])])
    shop.on("GET", "/orders/*", Answer(status=503))
    support.call("query_order", cast.ORDER, background=True)
    wait_until(Call.objects.filter(deferrals=1).exists)
    if stopped:
        pause(cast.HOST, "service", "shop")
    Call.objects.update(expires_at=timezone.now(), due_at=timezone.now())

    assert wait_until(lambda: set(Tally.objects.values_list("outcome", flat=True))) == {outcome}
    assert Entry.objects.values_list("status", "code").get(kind="call") == ("expired", code)
    assert standing() == ([] if stopped else ["retries_exhausted"])


def test_the_alerts_that_the_release_stored_stand_or_clear_by_their_causes(support):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True, quorum=2)])
    support.call("refund_order", cast.REFUND, background=True)
    pause(cast.HOST, "writes")
    # The server's own checks are due in an emptied store, and would find no cause for these two.
    for name in ("low_traffic", "denial_burst"):
        PeriodicJob.objects.update_or_create(name=name, defaults={"period_start": timezone.now() + timedelta(days=1)})
    Alert.objects.all().delete()
    released = [
        ("low_traffic", "query_order", "query_order has not been called in 14 days."),
        ("tool_changed", "refund_order", "refund_order is not called on shop. The server has changed it."),
        ("restored", "", "The store was restored to yesterday."),
        ("quorum_unreachable", "refund_order", "Calls of refund_order wait for 2 approval(s), and only 1 people may."),
        ("quorum_unreachable", "refund_order", "Calls of refund_order wait for 2 approval(s), and only 0 people may."),
        ("delivery_failed", "ops", "Messages to channel ops are not getting through. HTTP 500"),
        ("credential_expired", "shop-key", "Credential shop-key of shop expired at 2026-01-01T00:00:00Z."),
        ("credential_revoked", "shop-key", "Credential shop-key got no token: invalid_grant."),
        ("schedule_missed", "", "Schedule gone missed its run."),
        ("compensation_failed", "trip", "trip by support could not undo step pay."),
        ("denial_burst", "support", "Agent support was denied 20 times within 15 minutes."),
        ("risky_call", "support", "support was refused export: too risky."),
    ]
    migration = import_module("audit.migrations.0003_encryption_faults_and_subjects")
    with transaction.atomic():
        for number, (kind, _, message) in enumerate(released):
            Alert.objects.create(kind=kind, severity=WARNING, message=message, service="shop", standing=number)
        Alert.objects.filter(kind__in=["risky_call", "denial_burst"]).update(
            acknowledged=True, closed_at=timezone.now()
        )
        migration.name_subjects(apps, None)
    stored = Alert.objects.order_by("pk").values_list("kind", "subject", "message")
    assert standing() == ["denial_burst", "low_traffic", "quorum_unreachable", "restored", "tool_changed"]
    assert list(stored) == released

    resume(cast.HOST, "writes")
    cast.person("ann", "admin"), cast.person("bob", "admin")
    cast.configure(capabilities=[cast.query_order(state="disabled"), cast.refund_order(description="Accepted")])
    assert standing() == ["denial_burst"]
