import csv
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from django.db import transaction
from playwright.sync_api import expect

from audit.history import followers
from audit.models import Entry
from reach_base.ids import new_id
from registry.models import Person
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.history import tamper
from tests.support.http_service import Answer
from tests.support.searching import write

SCRIPT = "<script>document.title='run'</script><img src=x onerror=alert(1)> =cmd()"
PAGE, ROWS = "/admin/audit/entry/", "#result_list tbody tr"


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    return list(csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))


def test_an_auditor_finds_a_refund_by_its_order_number_and_exports_it(page, shop, support, ask, approver):
    shop.on("POST", "/refunds", Answer({}))
    refund = ask({"order_id": f"A-1001/2 {SCRIPT}", "amount": 25}, {"trace_id": "t/1+2"})
    approver("amy").decide(refund)
    support.finished(refund)
    write("other", {"order_id": "A-1001/23"})
    log_in_as_new(page, "aud", "auditor")
    page.get_by_role("link", name="History").first.click()
    page.get_by_label("Words or values").fill("a-1001/2")
    page.get_by_role("button", name="Search", exact=True).click()

    row = page.locator("#result_list tbody tr")
    expect(row).to_have_count(1)
    expect(row).to_contain_text(SCRIPT)
    expect(row).to_contain_text("approved by amy")
    expect(row.get_by_role("link", name="Trace")).to_have_attribute("href", "/admin/traces/?id=t%2F1%2B2")
    [line] = exported(page)
    assert SCRIPT in line["params"]
    row.get_by_role("link").first.click()
    expect(page.locator(".reach-values").first).to_contain_text("<script>")
    assert page.title() != "run"


def test_filters_and_the_place_in_the_results_live_in_the_address(page):
    with transaction.atomic():
        for number in range(51):
            write(params={"number": f"n{number}"}, conversation_id=SCRIPT)
    log_in_as_new(page, "aud", "auditor")
    page.goto("/admin/audit/entry/?since=2020-01-01")
    page.get_by_text("People and ids").click()
    page.get_by_label("Conversation id").fill(SCRIPT)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: "conversation_id=" in url)
    page.get_by_role("link", name="Older").click()
    page.wait_for_url(lambda url: "cursor=" in url)
    page.reload()
    expect(page.locator("#result_list tbody tr")).to_contain_text(["n0"])
    expect(page.get_by_role("checkbox", name=SCRIPT)).to_be_checked()
    expect(page.get_by_label("From", exact=True)).to_have_value("2020-01-01T00:00")
    expect(page.get_by_role("link", name="Older")).to_have_count(0)


def test_each_request_is_one_row_and_an_export_is_what_the_screen_shows(page, support, stranger, ask, approver):
    for_li = {"context": {"user_id": "li.wei"}}
    rejected = ask({"order_id": "R1", "amount": 900}, for_li)
    approver("bob").decide(rejected, approve=False, reason="Too much")
    ask({"order_id": "W2", "amount": 25}, for_li)
    support.call("refund_order", {"order_id": "F3"}, **for_li)
    stranger.call("refund_order", {"order_id": "D4", "amount": 1}, **for_li)
    support.call("refund_order", {"order_id": "O5"}, context={"user_id": "other"})
    log_in_as_new(page, "aud", "auditor")
    page.goto(PAGE)
    rows = page.locator(ROWS)
    expect(rows).to_contain_text(["O5", "D4", "F3", "W2", "R1"])
    expect(rows).to_have_count(5)
    expect(rows.nth(3)).to_contain_text("Awaiting approval", ignore_case=True)
    expect(rows.last.locator("td")).to_contain_text(
        ["support for li.wei", "refund_order", "order_id R1 amount 900", "rejected by bob: Too much"]
    )

    expect(page.locator("#choices-agent option")).to_have_count(2)
    page.get_by_label("Agent", exact=True).fill("Support")
    page.get_by_label("End user").fill("li.wei")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(3)
    # As the browser reports a pick from the list.
    page.get_by_label("Agent", exact=True).evaluate(
        "box => { box.value = 'stranger'; box.dispatchEvent(new Event('input', {bubbles: true})) }"
    )
    expect(page.get_by_role("checkbox", name="stranger")).to_be_checked()
    page.get_by_label("Status").first.click()
    for status in ("Denied", "Rejected", "Awaiting approval"):
        page.get_by_role("checkbox", name=status).check()
    page.keyboard.press("Escape")

    # Without pressing Search first.
    lines = exported(page)
    assert [line["status"] for line in lines] == ["rejected", "awaiting_approval", "denied"]
    assert all(line["requested_at"] and line["verified"] == "true" for line in lines) and "bob" in lines[0]["events"]
    expect(rows).to_contain_text(["D4", "W2", "R1"])
    page.reload()
    expect(rows).to_contain_text(["D4", "W2", "R1"])
    expect(rows).to_have_count(3)


def test_yesterday_is_the_viewers_and_holds_what_was_requested_then(page):
    zone = ZoneInfo("Asia/Shanghai")
    midnight = datetime.combine(datetime.now(zone), time(), zone).astimezone(UTC)
    for name, requested, ended in (("before", -1441, -1400), ("first", -1440, -1439), ("late", -30, 38), ("on", 0, 1)):
        times = {"accepted_at": midnight + timedelta(minutes=requested), "at": midnight + timedelta(minutes=ended)}
        write(name, {"name": name}, task_id=new_id(), **times)
    log_in_as_new(page, "mei", "auditor")
    Person.objects.update(time_zone=zone.key)
    page.goto(PAGE)
    page.get_by_role("button", name="Yesterday").click()
    expect(page.locator(ROWS)).to_have_count(2)
    expect(page.locator(ROWS)).to_contain_text(["23:30:00", "00:00:00"])
    assert [line["request_id"] for line in exported(page)] == ["first", "late"]

    page.get_by_label("One day").fill(midnight.astimezone(zone).date().isoformat())
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator(f"{ROWS} .history-params")).to_have_text(["name on"])


def test_an_altered_call_is_marked_on_each_page_that_shows_it(page, shop, support, ask, approver):
    shop.on("POST", "/refunds", Answer({}))
    write("small", {"amount": 1})
    refund = ask(cast.REFUND)
    approver("amy").decide(refund)
    task_id = support.finished(refund)["task_id"]
    followers.catch_up()
    small = "(SELECT summary FROM audit_entry WHERE request_id = 'small')"
    entry = Entry.objects.get(task_id=task_id, kind="call")
    tamper(f"""UPDATE audit_entry SET approvers = '["eve"]', summary = {small} WHERE id = {entry.pk}""")
    log_in_as_new(page, "amy", "approver", "auditor")
    page.goto(f"{PAGE}?agent=support")
    expect(page.locator(ROWS)).to_contain_text(["Not valid"])
    assert [line["verified"] for line in exported(page)] == ["false"]
    paths = f"{PAGE}{entry.pk}/change/", f"/admin/calls/call/{task_id}/change/", f"/admin/approvals/{task_id}/"
    for path in paths:
        page.goto(path)
        expect(page.get_by_text("Not valid: altered")).to_be_visible()
    tamper(f"UPDATE audit_entry SET approvers = '7', summary = 'broken' WHERE id = {entry.pk}")
    assert [page.goto(path).status for path in (PAGE, *paths)] == [200] * 4
