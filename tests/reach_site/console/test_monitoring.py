from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from django.utils.html import strip_tags

from audit.alerts import outbox, raise_alert
from audit.models import Alert, Entry
from reach_base.pages.display import tool_link
from registry.models import Channel
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast, traffic

pytestmark = pytest.mark.usefixtures("teams")
SCRIPT = "<script>alert(1)</script>"


def tables(visitor, **query):
    found = visitor.get("/admin/usage/", query).context_data["tables"]
    return {str(table["title"]): [tuple(map(strip_tags, row)) for row in table["rows"]] for table in found}


def activity(visitor, **query):
    return visitor.get("/admin/", query).context_data["activity"]


def test_the_home_page_charts_the_chosen_period(admin):
    assert "No calls in the last 24 hours" in admin.read("/admin/")
    traffic.calls(9)
    traffic.calls(1, "error")
    traffic.calls(5, "denied", agent="stranger")
    traffic.calls(30, capability="refund_order", ago=timedelta(days=20))
    day = activity(admin, period="nonsense")
    assert [chart["headline"] for chart in day["charts"]] == ["15", "10.0%", "49 ms"]
    assert day["busiest"][0]["rows"] == [("support", "10", "10.0%", "49 ms"), ("stranger", "5", "-", "-")]
    busiest = [row[0] for row in activity(admin, period="month")["busiest"][1]["rows"]]
    assert busiest == [tool_link("refund_order"), tool_link("query_order")]
    assert admin.read("/admin/").count('role="img"') == 3


def test_the_home_page_puts_the_gravest_alerts_first(admin):
    raise_alert("test", Alert.Severity.CRITICAL, "Grave")
    for number in range(9):
        raise_alert("test", Alert.Severity.INFO, f"Trifle {number}")
    home = admin.read("/admin/")
    assert home.index("Grave") < home.index("Trifle") and "10 alerts are open" in home


def test_an_owner_sees_only_their_services(owner):
    traffic.calls(2)
    traffic.calls(50, "error", agent="vault-bot", capability="open_vault")
    raise_alert("test", Alert.Severity.INFO, "query_order is idle", service="shop")
    raise_alert("test", Alert.Severity.CRITICAL, "The vault is open", service="vault")
    raise_alert("test", Alert.Severity.CRITICAL, "A vault channel is dead")
    for path in ("/admin/", "/admin/usage/", "/admin/audit/alert/"):
        assert "query_order" in owner.read(path) and "vault" not in owner.read(path), path
    assert (activity(owner)["calls"], list(tables(owner))) == (2, ["Agent by capability", "Failures"])


@pytest.mark.parametrize(("roles", "refusal"), [(["owner"], 404), (["owner", "auditor"], 403)])
def test_an_owner_acknowledges_only_their_own_alerts(roles, refusal):
    olga = Visitor("olga", *roles)
    for service in ("shop", "vault"):
        raise_alert("test", Alert.Severity.WARNING, service, service=service)
    own, other = Alert.objects.order_by("pk")
    assert olga.send(url(other, "acknowledge")).status_code == refusal
    olga.send("/admin/audit/alert/", action="acknowledge_selected", index=0, _selected_action=other.pk)
    assert "Acknowledged 1 alert" in olga.submit(url(own, "acknowledge")).text
    assert list(Entry.objects.filter(kind="alert").values_list("actor", "service")) == [("olga", "shop")]
    assert Alert.objects.get(closed_at=None) == other


def test_the_usage_report_covers_the_chosen_days(admin):
    unused = [cast.grant("stranger"), cast.grant(resource="vault/*"), cast.grant(action="write")]
    cast.configure(grants=[*unused, cast.grant("type:assistant"), cast.grant(resource="vault/open_*", effect="deny")])
    traffic.calls(3)
    traffic.calls(1, "declined")
    traffic.calls(2, "denied", agent="stranger")
    traffic.calls(7, ago=timedelta(days=10))
    week = tables(admin)
    assert [row[:4] for row in week["Agent by capability"]] == [
        ("support", "query_order", "4", "0.0%"),
        ("stranger", "query_order", "2", "-"),
    ]
    assert week["Failures"] == [("query_order", "shop", "0", "0", "1", "2", "0")]
    assert [strip_tags(row[0]) for row in week["Unused grants"]] == [
        *("allow stranger * shop/*", "allow support write shop/*", "allow support * vault/*")
    ]
    day = (timezone.now() - timedelta(days=10)).date()
    assert [row[2] for row in tables(admin, first_day=day, last_day=day)["Agent by capability"]] == ["7"]


@pytest.mark.parametrize(
    ("field", "day"),
    [("first_day", "soon"), ("first_day", "0001-01-01"), ("last_day", "9999-12-31"), ("last_day", "2001-01-01")],
)
def test_days_that_make_no_sense_are_named(admin, field, day):
    assert list(errors(admin.get("/admin/usage/", {field: day}))) == [field]


def test_usage_is_closed_to_approvers_and_people_without_a_role():
    assert [Visitor(*who).get("/admin/usage/").status_code for who in (["al", "approver"], ["nobody"])] == [403, 403]


def test_names_and_messages_stay_text(admin):
    traffic.calls(1, "error", agent=SCRIPT, capability=SCRIPT)
    raise_alert(SCRIPT, Alert.Severity.WARNING, SCRIPT, service=SCRIPT)
    for path in ("/admin/", "/admin/usage/", "/admin/audit/alert/", url(Alert.objects.get())):
        assert SCRIPT not in admin.read(path) and "&lt;script&gt;" in admin.read(path), path


def test_editing_a_channel_keeps_its_minimum_severity(admin):
    ops = {"name": "ops", "type": "slack", "url": "http://127.0.0.1:9/hook"}
    cast.configure(channels=[ops | {"events": ["alerts"], "min_severity": "critical"}])
    admin.submit(url(Channel.objects.get()), description="On call", events=["alerts", "reports"])
    saved = Channel.objects.get()
    assert (saved.events, saved.config["min_severity"]) == (["alerts", "reports"], "critical")


def test_the_links_in_messages_about_alerts_lead_to_pages(admin):
    cast.configure(channels=[{"name": "ops", "type": "slack", "url": "http://127.0.0.1:9/hook", "events": ["alerts"]}])
    for name in ("query_order", "refund_order"):
        traffic.calls(20, "error", capability=name)
    traffic.calls(20, "denied")
    # Read before the commit, after which a running server may deliver and erase them.
    with transaction.atomic():
        traffic.run_checks()
        sent = [outbox.envelope_of(delivery).message.link for delivery in outbox.waiting().order_by("pk")]
    pages = [admin.get(link) for link in sent]
    assert [page.status_code for page in pages] == [200] * 2
    assert pages[0].context_data["cl"].result_count == 2
