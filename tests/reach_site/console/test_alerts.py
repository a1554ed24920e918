import re
from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from audit.alerts import raise_alert
from audit.alerts.kinds import KINDS, About
from audit.models import Alert, Tally
from reach_base.pages.display import tool_url
from registry.models import CapabilityVersion, Person
from registry.pauses import pause
from routing.calls.interventions import resolve
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast, traffic
from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer
from tests.support.programs import wait_until

SUBJECTS = {About.CREDENTIAL: "shop-key", About.AGENT: "support", About.CHANNEL: "ops", About.SCHEDULE: "1"}
NOT_OF_A_SERVICE = (About.AGENT, About.CHANNEL, About.SCHEDULE, About.HISTORY, About.STORE)


@pytest.fixture
def olga(page, shop):
    """The page of the shop's owner."""
    log_in_as_new(page, "olga", "owner")
    cast.configure(
        teams=[{"name": "care", "members": ["olga"]}], services=[cast.http_service("shop", shop.url, team="care")]
    )
    return page


def open_alert(page, text):
    page.goto("/admin/")
    page.get_by_role("link", name=text).click()
    return page.url


def wait_for_it_to_clear(page, address):
    wait_until(lambda: page.goto(address) and page.locator(".reach-row", has_text="Cleared").count(), 10)
    expect(page.get_by_text("What to do")).to_have_count(0)


def test_an_owner_learns_who_can_resolve_an_unknown_write_and_sees_it_go(olga, support, shop):
    for name, role in [("ann", "admin"), ("bob", "approver"), ("the-customer", "approver")]:
        cast.person(name, role)
    shop.on("POST", "/refunds", Answer(status=502))
    call = support.call("refund_order", cast.REFUND, context={"user_id": "the-customer"})

    address = open_alert(olga, "may or may not have been carried out")
    expect(olga.locator(".reach-row", has_text="Who can")).to_contain_text("ann, bob")
    expect(olga.get_by_text("the-customer")).to_have_count(0)
    expect(olga.get_by_role("link", name="Resolve the call")).to_have_count(0)
    olga.get_by_role("link", name="See the call").press("Enter")
    expect(olga.get_by_role("row", name="refund_order")).to_have_count(1)
    assert "Resolve the call" in Visitor("ann", "admin").read(url(Alert.objects.get()))

    resolve(Person.objects.get(username="bob"), call["task_id"], applied=True)
    wait_for_it_to_clear(olga, address)


def test_an_idle_tools_alert_leads_to_its_home_page_and_goes_with_the_next_call(olga, support):
    CapabilityVersion.objects.update(created_at=timezone.now() - timedelta(days=15))
    traffic.run_checks()

    address = open_alert(olga, "query_order has not been called")
    expect(olga.locator(".reach-row", has_text="Who can")).to_contain_text("You")
    expect(olga.get_by_role("link", name="Open the tool")).to_have_attribute("href", tool_url("query_order", "callers"))
    olga.get_by_role("link", name="Open the tool").click()
    expect(olga).to_have_title(re.compile("query_order"))

    support.call("query_order", cast.ORDER)
    wait_for_it_to_clear(olga, address)
    assert [alert.subject for alert in Alert.objects.filter(closed_at=None)] == ["refund_order"]


def test_a_breakers_alert_is_shown_as_cleared_once_the_service_answers_again(olga, support, shop):
    cast.configure(capabilities=[cast.query_order(retries=0)])
    shop.on("GET", "*", Answer(status=503))
    wait_until(lambda: support.call("query_order", cast.ORDER).outcome[2] == "circuit_open")
    alert = wait_until(Alert.objects.filter(kind="breaker_open").first)
    olga.goto(url(alert))
    expect(olga.get_by_text("What to do")).to_be_visible()

    shop.on("GET", "*", Answer(json={}))
    wait_until(lambda: support.call("query_order", cast.ORDER)["status"] == "success", 40)
    wait_for_it_to_clear(olga, url(alert))


def test_an_emergency_stop_shows_as_calls_turned_away_and_no_alert(olga, support):
    pause(cast.HOST, "service", "shop")
    assert {support.call("query_order", cast.ORDER).outcome[2] for _ in range(20)} == {"paused"}
    counted = Tally.objects.filter(span=Tally.Span.ALL_TIME).values_list("outcome", "calls")
    wait_until(lambda: dict(counted.all()) == {"refused": 20})
    traffic.run_checks()

    olga.goto("/admin/")
    expect(olga.locator("svg g", has_text="Turned away: 20 calls")).to_contain_text("Errors: 0 calls")
    assert not Alert.objects.exists()


@pytest.mark.parametrize("roles", [["owner"], ["auditor"], ["admin"]])
def test_every_kind_of_alert_leads_only_to_pages_that_its_viewer_can_open(teams, roles):
    visitor, addresses = Visitor("olga", *roles), set()
    for name, kind in KINDS.items():
        service = "" if kind.about in NOT_OF_A_SERVICE else "shop"
        if service or roles != ["owner"]:
            raise_alert(name, "warning", name, service=service, subject=SUBJECTS.get(kind.about, "query_order"))
            page = visitor.get(url(Alert.objects.get(kind=name)))
            links = {address for label, address in page.context_data["buttons"] if label != "Acknowledge"}
            assert links or kind.about == About.SCHEDULE, name
            addresses |= links
    assert [address for address in addresses if visitor.get(address, follow=True).status_code != 200] == []
