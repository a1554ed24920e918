from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from audit.models import Entry
from registry.pauses import pause
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.browser import log_in_as_new

BOARD, CANCEL = "/admin/calls/call/live/", "/admin/calls/call/cancel_selected/"
SCRIPT = "<img src=x onerror=document.title='run'><script>document.title='run'</script>"


@pytest.fixture
def parked(accepted):
    """A call that the sweeper leaves as it is."""

    def park(name="query_order", params=cast.ORDER, **columns):
        return accepted(name, params, **{"due_at": timezone.now() + timedelta(hours=1)} | columns)["task_id"]

    return park


def waits(person, **query):
    return [row["waits_for"] for row in person.get(BOARD, query).context_data["rows"]]


def test_the_board_follows_calls_and_keeps_ticks_until_they_are_cancelled(page, shop, support, ask):
    first = ask(request={"context": {"user_id": "u-1"}})
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/calls/call/")
    page.get_by_role("link", name="Live", exact=True).click()
    page.get_by_role("row", name="u-1").get_by_role("checkbox").check()
    second = ask(request={"context": {"user_id": SCRIPT}})
    expect(page.locator("#board tbody tr")).to_contain_text(["A person's approval", SCRIPT], timeout=15_000)
    expect(page.get_by_role("row", name="u-1").get_by_role("checkbox")).to_be_focused()
    assert page.title() != "run"
    page.get_by_role("button", name="Cancel selected calls").click()
    assert support.task(first)["status"] == "awaiting_approval"
    page.get_by_role("button", name="Cancel these calls").click()
    expect(page.get_by_text("Cancelled: 1 of 1")).to_be_visible()
    assert [support.task(reply)["status"] for reply in (first, second)] == ["cancelled", "awaiting_approval"]
    assert shop.requests == []


def test_the_board_says_what_each_call_waits_for(admin, parked, support):
    support.finished(support.call("query_order", cast.ORDER))
    later = timezone.now() + timedelta(minutes=5)
    parked()
    parked(waits_for="retry", not_before=later)
    parked(waits_for="job", not_before=later)
    parked("refund_order", cast.REFUND)
    pause(cast.HOST, "writes")
    assert waits(admin) == ["A worker", "A later retry", "The service's job", "The end of the pause of all writes"]
    assert waits(admin, status="running") == waits(admin, service="other") == waits(admin, agent="other") == []


def test_a_call_behind_a_busy_service_waits_for_a_slot(page, shop, support, held):
    log_in_as_new(page, "aud", "auditor")
    narrow = cast.http_service("shop", shop.url, limits={"running": 1})
    cast.configure(services=[narrow], capabilities=[cast.query_order(timeout_ms=60_000)])
    shop.on("GET", "*", held)
    support.call("query_order", cast.ORDER, background=True)
    held.wait_for()
    support.call("query_order", cast.ORDER, background=True)
    page.goto(BOARD)
    expect(page.locator(".reach-wait")).to_have_text(["The service", "A free slot"])
    expect(page.locator("#board input")).to_have_count(0)


def test_more_calls_take_no_more_queries(admin, parked):
    counts = []
    for _ in range(3):
        for _ in range(5):
            parked()
        with CaptureQueriesContext(connection) as queries:
            admin.get(BOARD, headers={"Accept": "application/json"})
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_an_owner_sees_only_their_services_calls_and_an_approver_none(shop, owner, parked):
    cast.configure(grants=[cast.grant(resource="vault/*")])
    parked(), parked("open_vault")
    parked(created_at=timezone.now() - timedelta(minutes=1), user="of-an-earlier-shop")
    assert f'href="{BOARD}"' in owner.read("/admin/")
    assert waits(owner) == ["A worker"]
    assert "vault" not in owner.read(BOARD) + owner.get(BOARD, headers={"Accept": "application/json"}).text
    assert Visitor("amy", "approver").get(BOARD).status_code == 403


def test_cancelling_several_records_each_and_reports_those_too_late(admin, parked):
    ids = [parked(), parked(), parked("refund_order", cast.REFUND, sending_mark=1), "f" * 32]
    for role in ("auditor", "approver", "owner"):
        assert Visitor(role, role).send(CANCEL, selected=ids, confirmed="").status_code == 403
    assert "Cancel these calls" in admin.send(CANCEL, selected=ids).text
    assert "Select at least one" in admin.send(CANCEL, confirmed="").text
    for bad in (["\x00"], [f"{n:032x}" for n in range(100)]):
        assert admin.send(CANCEL, selected=[ids[0], *bad], confirmed="").status_code == 400
    assert not Call.objects.filter(status="cancelled").exists()

    report = admin.send(CANCEL, selected=ids, confirmed="").text
    assert "Cancelled: 2 of 4" in report
    assert "Too late. The write has been sent." in report
    assert "No such call" in report
    recorded = Entry.objects.filter(status="cancelled").values_list("task_id", "actor")
    assert set(recorded) == {(ids[0], "ann"), (ids[1], "ann")}
