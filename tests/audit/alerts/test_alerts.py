from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.db import connection, transaction
from django.utils import timezone

from audit.admin.alerts import acknowledge
from audit.alerts import close_alerts, outbox, raise_alert
from audit.models import Alert, Delivery, Entry
from reach_site.jobs import MONITORING
from registry.models import Capability, CapabilityVersion, Grant, Person
from routing.monitoring.checks import run_due
from tests.support import cast, traffic
from tests.support.http_service import Answer
from tests.support.programs import wait_until
from tests.support.receivers import channel, run_mail_server, run_vendors

pytestmark = pytest.mark.usefixtures("shop")
INFO, WARNING, CRITICAL = Alert.Severity


@pytest.fixture
def vendors():
    with run_vendors() as service:
        yield service


def subscribe(vendors, name="webhook", events=("alerts",), **changes):
    cast.configure(channels=[channel(vendors, "webhook", name=name, events=list(events), **changes)])


def delivered(vendors):
    wait_until(lambda: not outbox.waiting().exists(), what="the outbox to empty")
    return [request.json() for request in vendors.requests]


def open_alerts():
    return list(Alert.objects.filter(closed_at=None).order_by("pk").values_list("kind", "message"))


def at_once(job, threads=4):
    barrier = Barrier(threads)

    def run(_):
        barrier.wait()
        try:
            job()
        finally:
            connection.close()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, range(threads)))


def age_capabilities(days):
    CapabilityVersion.objects.update(created_at=timezone.now() - timedelta(days=days))


def test_an_alert_raised_by_many_at_once_is_stored_and_sent_once(vendors):
    subscribe(vendors)
    at_once(lambda: raise_alert("test", WARNING, "Look"))
    assert (Alert.objects.count(), Delivery.objects.count()) == (1, 1)


def test_a_rolled_back_alert_sends_nothing_and_can_be_raised_again(vendors):
    subscribe(vendors)
    with transaction.atomic():
        raise_alert("test", WARNING, "Look")
        transaction.set_rollback(True)
    assert not Delivery.objects.exists()
    raise_alert("test", WARNING, "Look")
    assert (Alert.objects.count(), Delivery.objects.count()) == (1, 1)


def test_an_acknowledged_alert_is_recorded_and_stays_quiet_for_a_while():
    raise_alert("test", WARNING, "7 errors", key="shop")
    assert [acknowledge(Alert.objects.all(), name) for name in ("ann", "bob")] == [1, 0]
    assert Entry.objects.get(kind="alert").actor == "ann"
    raise_alert("test", WARNING, "8 errors", key="shop")
    assert open_alerts() == []
    Alert.objects.update(closed_at=timezone.now() - timedelta(hours=25))
    raise_alert("test", WARNING, "9 errors", key="shop")
    assert open_alerts() == [("test", "9 errors")]


def test_a_cause_that_went_away_and_came_back_is_a_new_alert():
    raise_alert("test", WARNING, "Look")
    acknowledge(Alert.objects.all(), "ann")
    close_alerts(Alert.objects.all())
    raise_alert("test", WARNING, "Look")
    assert list(Alert.objects.order_by("pk").values_list("closed_by", flat=True)) == ["ann", ""]


def test_an_unknown_outcome_reaches_the_channels_of_its_service(support, shop, vendors):
    subscribe(vendors, services=["shop"])
    shop.on("POST", "/refunds", Answer(status=502))
    reply = support.call("refund_order", cast.REFUND)
    [sent] = delivered(vendors)
    assert (sent["type"], sent["data"]["alerts"][0]["task_id"]) == ("alert.unknown_outcome", reply["task_id"])
    assert sent["link"].endswith(f"/admin/audit/alert/{Alert.objects.get(service='shop').pk}/change/")


def test_a_channel_gets_only_what_it_subscribes_to(vendors):
    subscribe(vendors, "all")
    subscribe(vendors, "urgent", min_severity="critical")
    subscribe(vendors, "shop-only", services=["shop"])
    subscribe(vendors, "approvals", events=["approvals"])
    raise_alert("small", INFO, "Look", service="shop")
    raise_alert("big", CRITICAL, "Look")
    assert set(Delivery.objects.values_list("channel", "event")) == {
        *(("all", "alert.small"), ("shop-only", "alert.small")),
        *(("all", "alert.big"), ("urgent", "alert.big")),
    }


def test_a_storm_is_bounded_and_hides_no_other_kind(vendors):
    subscribe(vendors)
    for number in range(30):
        raise_alert("noisy", CRITICAL, f"Number {number}")
    raise_alert("other", CRITICAL, "Look")
    events = list(Delivery.objects.order_by("pk").values_list("event", flat=True))
    assert (events, Alert.objects.count()) == (["alert.noisy"] * 5 + ["alert.storm", "alert.other"], 31)


def test_a_dead_channel_is_reported_once_through_the_others(gateway, vendors):
    vendors.on("POST", "/gone", Answer(status=404))
    subscribe(vendors, "dead", url=f"{vendors.url}/gone")
    subscribe(vendors, "alive")
    raise_alert("test", WARNING, "Look")
    delivered(vendors)
    assert sorted(Delivery.objects.values_list("channel", "event", "state")) == [
        ("alive", "alert.delivery_failed", "success"),
        ("alive", "alert.test", "success"),
        ("dead", "alert.test", "failed"),
    ]


@pytest.mark.parametrize(
    ("good", "ending", "bad", "alerted"),
    [(18, "error", 2, True), (19, "error", 1, False), (0, "error", 19, False), (1, "declined", 40, False)],
)
def test_an_error_rate_over_five_percent_of_enough_calls(good, ending, bad, alerted):
    traffic.calls(good)
    traffic.calls(bad, ending)
    traffic.calls(50, "error", ago=timedelta(minutes=20))
    traffic.run_checks()
    assert open_alerts() == [("error_rate", "query_order failed in 2 of its last 20 calls (10.0%).")] * alerted


def test_a_condition_is_one_alert_until_it_has_stayed_away():
    for _ in range(2):
        traffic.calls(20, "error")
        traffic.run_checks()
    traffic.calls(1000)
    traffic.run_checks()
    assert len(open_alerts()) == 1
    Alert.objects.update(seen_at=timezone.now() - timedelta(minutes=11))
    traffic.run_checks()
    assert (open_alerts(), Alert.objects.get().acknowledged) == ([], False)


def test_a_burst_of_denials_names_the_agent():
    traffic.calls(20, "denied", agent="stranger")
    traffic.calls(19, "denied")
    traffic.calls(500, "denied", agent="")
    traffic.run_checks()
    assert open_alerts() == [("denial_burst", "Agent stranger was denied 20 times within 15 minutes.")]


def test_volume_is_unusual_only_against_the_agents_own_past():
    for agent, earlier, now in [("surging", 40, 121), ("steady", 200, 400), ("new", 0, 400), ("small", 1, 99)]:
        traffic.calls(earlier, agent=agent, ago=timedelta(days=3))
        traffic.calls(now, agent=agent)
    traffic.calls(500, agent="surging", ago=timedelta(hours=3))
    traffic.run_checks()
    message = "Agent surging made 121 calls in an hour; its busiest hour in the week before had 40."
    assert open_alerts() == [("unusual_volume", message)]


def test_only_tools_active_and_idle_for_two_weeks_have_low_traffic():
    old = {"used": "active", "denied": "active", "off": "disabled", "just_published": "draft", "edited": "active"}
    cast.configure(capabilities=[cast.query_order(name=name, state=state) for name, state in old.items()])
    age_capabilities(15)
    cast.configure(
        capabilities=[cast.query_order(name=name, description="New") for name in ("new", "just_published", "edited")]
    )
    traffic.calls(1, capability="used", ago=timedelta(days=13))
    traffic.calls(1, "denied", capability="denied")
    traffic.calls(1, capability="query_order", ago=timedelta(days=16))
    traffic.run_checks()
    assert [message.split()[0] for _, message in open_alerts()] == ["denied", "edited", "query_order", "refund_order"]
    traffic.calls(1, capability="denied")
    Capability.objects.filter(name="edited").update(state="disabled")
    traffic.run_checks()
    assert [message.split()[0] for _, message in open_alerts()] == ["query_order", "refund_order"]


@pytest.mark.parametrize("fixed", [[], ["ops@example.com"]])
def test_idle_tools_go_to_their_owners_in_one_email(gateway, shop, fixed):
    for name, role in [("olga", "owner"), ("oscar", "owner"), ("ann", "admin")]:
        Person.objects.filter(pk=cast.person(name, role).pk).update(email=f"{name}@example.com")
    with run_mail_server() as mail:
        cast.configure(
            teams=[{"name": "care", "members": ["olga"]}],
            services=[cast.http_service("shop", shop.url, team="care")],
            channels=[mail.channel(events=["alerts"], to=fixed)],
        )
        age_capabilities(15)
        traffic.run_checks()
        traffic.run_checks()
        wait_until(lambda: not outbox.waiting().exists())
    assert mail.recipients == [[address] for address in (*fixed, "olga@example.com")]
    assert all(name in mail.letters[0].get_content() for name in ("query_order", "refund_order"))


def test_the_usage_report_goes_out_once_a_week_whoever_runs_it(gateway, vendors):
    subscribe(vendors, events=["reports"])
    cast.configure(grants=[cast.grant("stranger")])
    run_due(MONITORING, timezone.now())
    traffic.calls(3)
    traffic.calls(1, "error")
    assert not Delivery.objects.exists()
    next_week = timezone.now() + timedelta(days=7)
    at_once(lambda: run_due(MONITORING, next_week))
    run_due(MONITORING, next_week)
    [sent] = delivered(vendors)
    assert (sent["type"], sent["data"]["outcomes"]) == ("report.usage", {"success": 3, "error": 1})
    assert (sent["data"]["unused_grants"], Grant.objects.count()) == (1, 2)
    assert {"label": "Failing", "value": "query_order: 1 of 4 calls"} in sent["facts"]
    run_due(MONITORING, next_week + timedelta(days=7))
    assert [each["data"]["calls"] for each in delivered(vendors)] == [4, 0]
