from pathlib import Path

from django.db import transaction
from playwright.sync_api import expect

from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer
from tests.support.searching import write

SCRIPT = "<script>document.title='run'</script><img src=x onerror=alert(1)> =cmd()"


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
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    _, line = Path(download.value.path()).read_text("utf-8-sig").splitlines()
    assert SCRIPT in line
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
    expect(page.locator("#result_list tbody tr")).to_contain_text(['"n0"'])
    expect(page.get_by_label("Conversation id")).to_have_value(SCRIPT)
    expect(page.get_by_label("From (UTC)")).to_have_value("2020-01-01T00:00")
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
