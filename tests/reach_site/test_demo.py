"""The real `reach demo`, used as its welcome and the manual say."""

import json
import re
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from reach_base import exact_json
from tests.support.browser import log_in, open_page
from tests.support.installation import REACH, outside_environment
from tests.support.programs import Program, find_program, free_port, listening, wait_until
from tests.support.samples import assert_like, samples
from tests.support.terminal import terminal

ENVIRONMENT = outside_environment() | {"no_proxy": "127.0.0.1", "REACH_ENCODER": "none"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    find_program("curl")
    with Program([*REACH, "demo", "--port", 0], tmp_path_factory.mktemp("demo") / "log", env=ENVIRONMENT) as program:
        program.wait_for(lambda: "export_customers" in program.output())
        printed = program.output()
        url, password = re.search(r"Console +(\S+)/admin/", printed)[1], re.search(r"Password +(\S+)", printed)[1]
        httpx.get(f"{url}/healthz", trust_env=False, timeout=60).raise_for_status()
        names = ("order", "refund", "poll", "stock", "outage", "follow_up", "claim", "export")
        curls = dict(zip(names, re.findall(r"^  (curl .*)", printed, re.MULTILINE), strict=True))
        variables = re.search(r"^  (export .*)", printed, re.MULTILINE)[1]
        yield SimpleNamespace(url=url, password=password, variables=variables, **curls)
    assert "Traceback" not in program.output()


def start(curl):
    return subprocess.Popen(["sh", "-c", curl], env=ENVIRONMENT, stdout=subprocess.PIPE)


def reply(process):
    return json.loads(process.communicate(timeout=60)[0])


def test_the_hourly_stock_pull_can_be_run_now(demo, browser):
    with open_page(browser, demo.url) as page:
        log_in(page, "admin", demo.password)
        page.goto("/admin/schedules/schedule/")
        page.get_by_role("link", name="hourly_stock").click()
        page.get_by_role("link", name="Run now").click()
        page.get_by_role("button", name="Run now").click()
        expect(page.get_by_text("The run has started.")).to_be_visible()

        def has_succeeded():
            page.reload()
            return page.locator(".reach-line", has_text="Started by admin", has=page.get_by_text("Success")).count()

        wait_until(has_succeeded)


def test_a_refund_waits_is_approved_in_the_browser_and_ends_the_long_poll(demo, browser):
    refund = reply(start(demo.refund))
    assert refund["status"] == "awaiting_approval"
    with start(demo.poll.replace("TASK_ID", refund["task_id"])) as polling, open_page(browser, demo.url) as page:
        log_in(page, "approver", demo.password)
        expect(page).to_have_url("/admin/approvals/")
        card = page.get_by_role("article").filter(has_text="A1001")
        assert polling.poll() is None
        card.get_by_role("button", name="Approve").click()
        assert reply(polling)["result"] == {"refund_id": "R1", "order_id": "A1001", "amount": 10}
        expect(card).to_contain_text("Success", timeout=15_000)


def test_the_waiting_deletion_needs_two_people(demo, browser):
    for name, progress in (("approver", "1 of 2 approvals"), ("admin", "Success")):
        with open_page(browser, demo.url) as page:
            log_in(page, name, demo.password)
            page.goto("/admin/approvals/")
            expect(page.get_by_role("article").filter(has_text="320.50")).to_contain_text("query_order")
            card = page.get_by_role("article").filter(has_text="C-58")
            card.get_by_role("button", name="Approve").click()
            expect(card).to_contain_text(progress, timeout=15_000)


def test_an_order_is_followed_up_with_its_parcel_if_it_has_one(demo):
    shipped, paid = (reply(start(demo.follow_up.replace("A1001", order)))["result"] for order in ("A1001", "A1002"))

    assert (shipped["parcel"]["location"], paid) == ("Rotterdam depot", {"status": "paid", "parcel": None})


def test_a_claim_is_paid_once_approved_and_recalled_if_its_last_step_fails(demo, browser):
    endings = []
    with open_page(browser, demo.url) as page:
        log_in(page, "approver", demo.password)
        for order in ("A1001", "A1002"):
            claim = reply(start(demo.claim.replace("A1002", order)))
            page.goto(f"/admin/approvals/{claim['meta']['waiting_for'][0]['task_id']}/")
            page.get_by_role("button", name="Approve").click()
            endings.append(reply(start(demo.poll.replace("TASK_ID", claim["task_id"]))))

    assert endings[0]["result"] == {"customer": "Harbour Café", "payout_id": "P1", "collection": "tomorrow"}
    assert [step["status"] for step in endings[1]["meta"]["steps"]] == ["success", "success", "compensated", "failed"]


def test_a_refund_over_the_cap_is_denied(demo):
    assert reply(start(demo.refund.replace('"amount":10', '"amount":5000.01')))["error"]["code"] == "denied_by_rule"


def test_stock_fails_over_from_http_to_sql(demo):
    before, _, after = (reply(start(curl)) for curl in (demo.stock, demo.outage, demo.stock))

    assert before["result"] == after["result"] == [{"sku": "KETTLE-1", "name": "Steel kettle", "qty": 42}]
    assert (before["meta"]["service"], after["meta"]["service"]) == ("stock-api", "warehouse")


def test_a_bulk_export_during_an_enquiry_is_refused_with_an_alert(demo, browser):
    assert reply(start(demo.export))["error"]["code"] == "risk_too_high"
    with open_page(browser, demo.url) as page:
        log_in(page, "admin", demo.password)
        page.get_by_text("1 alert is open").click()
        expect(page.get_by_text("support was refused export_customers")).to_be_visible()


def test_the_quick_start_goes_as_written(demo, browser, tmp_path):
    languages = ("sh", "sh", "json", "sh", "json", "sh", "json", "json", "sh")
    search, order, found, too_much, denied, refund, waiting, paid, audit = samples("quickstart.md", *languages)

    with terminal(tmp_path) as run, open_page(browser, demo.url) as page:
        run(demo.variables)
        assert "query_order" in [tool["name"] for tool in json.loads(run(search))["tools"]]
        for command, shown in ((order, found), (too_much, denied), (refund, waiting)):
            assert_like(exact_json.loads(shown), exact_json.loads(run(command)))
        log_in(page, "approver", demo.password)
        card = page.get_by_role("article").filter(has_text="19.99")
        card.get_by_role("button", name="Approve").click()
        expect(card).to_contain_text("Success", timeout=15_000)
        assert_like(exact_json.loads(paid), exact_json.loads(run(refund)))
        assert exact_json.loads(run(order))["result"]["refunded"] == exact_json.loads(paid)["result"]["amount"]
        audited = run(audit)
    with open_page(browser, demo.url) as page:
        log_in(page, "auditor", demo.password)
        page.goto("/admin/audit/entry/?q=A1002")
        for capability, status in (("query_order", "Success"), ("refund_order", "Denied"), ("refund_order", "Success")):
            expect(page.get_by_role("row", name=capability).filter(has_text=status).first).to_contain_text("Trace")

    entries = [json.loads(line) for line in audited.splitlines() if line.startswith("{")]
    assert [entry["status"] for entry in entries if entry["kind"] == "call"] == ["success"]
    assert "are intact" in audited


def test_the_page_on_callbacks_goes_as_written(demo, tmp_path):
    port = free_port()
    page = samples("callbacks.md", "yaml", "sh", "python", "sh", "json")
    manifest, register, receiver, call, _ = (text.replace("9100", str(port)) for text in page)
    (tmp_path / "callback.yaml").write_text(manifest)
    (tmp_path / "receiver.py").write_text(receiver)

    with terminal(tmp_path) as run:
        run(f"{demo.variables}\n{register}\npython receiver.py > received &")
        wait_until(lambda: listening(port))
        run(call)
        assert "'total': Decimal('49.90')" in wait_until((tmp_path / "received").read_text)
