"""Takes the manual's screenshots from a running `reach demo`. Run it with `make screenshots`."""

import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.support.installation import REACH, outside_environment
from tests.support.programs import Program, wait_until

IMAGES = Path(__file__).with_name("images")
WIDTH = 1280  # The narrowest at which the sidebar is open.
TICKET = {"trace_id": "ticket-408", "context": {"user_id": "clerk-7", "purpose": "damaged_delivery"}}


@dataclass(frozen=True)
class Shot:
    role: str
    path: str
    height: int
    row: str = ""  # The row to open, if that page is a list.


SHOTS = {
    "approval.png": Shot("approver", "/admin/approvals/", 793),
    "home.png": Shot("admin", "/admin/", 676),
    "register.png": Shot("owner", "/admin/register/tools/track_parcel/", 780),
    "trace.png": Shot("auditor", f"/admin/traces/?id={TICKET['trace_id']}", 750),
    "health.png": Shot("admin", "/admin/health/", 660),
    "run.png": Shot("admin", "/admin/workflows/run/", 652, row="settle_claim"),
}


@dataclass(frozen=True)
class Demo:
    url: str
    password: str
    key: str
    folder: str
    stock_switch: str


@contextmanager
def running_demo():
    environment = outside_environment() | {"REACH_ENCODER": "none"}
    with (
        tempfile.TemporaryDirectory() as logs,
        Program([*REACH, "demo", "--port", 0], Path(logs) / "demo", env=environment) as program,
    ):
        program.wait_for(lambda: "export_customers" in program.output())
        patterns = (r"URL=(\S+)", r"Password +(\S+)", r"KEY=(\S+)", r"DEMO=(\S+)", r"(\S+/switch/off)")
        yield Demo(*(re.search(pattern, program.output())[1] for pattern in patterns))


@contextmanager
def logged_in(browser, demo, role):
    with browser.new_context(base_url=demo.url, color_scheme="light", reduced_motion="reduce") as context:
        page = context.new_page()
        page.goto("/admin/login/")
        page.get_by_label("Username").fill(role)
        page.get_by_label("Password").fill(demo.password)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(lambda url: "/admin/login/" not in url)
        yield page


def make_traffic(demo, approver):
    """Lookups, a failover, two refusals, an approved refund and a workflow that has to undo its payout."""
    login = {"Authorization": f"Bearer {demo.key}"}
    with httpx.Client(base_url=demo.url, headers=login, trust_env=False, timeout=60) as agent:

        def call(capability, params, **fields):
            return agent.post("/v1/call", json={"capability": capability, "params": params, **fields}).json()

        def approve(task_id, ending_of):
            approver.goto(f"/admin/approvals/{task_id}/")
            approver.get_by_role("button", name="Approve").click()
            wait_until(lambda: agent.get(f"/v1/tasks/{ending_of}?wait=5").status_code == 200)

        for number in range(30):
            call("query_order", {"order_id": f"A100{1 + number % 3}"})
            if number % 2:
                call("stock_level", {"sku": "KETTLE-1"})
            if number % 5 == 0:
                call("follow_up_order", {"order_id": "A1001"})
        httpx.post(demo.stock_switch, trust_env=False)
        call("query_order", {"order_id": "A1001"}, **TICKET)
        call("stock_level", {"sku": "KETTLE-1"}, **TICKET)
        refund = call("refund_order", {"order_id": "A1001", "amount": 49.9}, **TICKET)["task_id"]
        approve(refund, ending_of=refund)
        claim = call("settle_claim", {"customer_id": "C-17", "order_id": "A1002", "amount": 20})
        approve(claim["meta"]["waiting_for"][0]["task_id"], ending_of=claim["task_id"])
        call("refund_order", {"order_id": "A1003", "amount": 6400})
        call("export_customers", {}, context={"user_id": "clerk-7", "purpose": "order_enquiry"})


def take(page, demo, shot, file):
    page.set_viewport_size({"width": WIDTH, "height": shot.height})
    page.goto(shot.path)
    if shot.row:
        page.get_by_role("row", name=shot.row).get_by_role("link").first.click()
    page.wait_for_load_state("networkidle")
    for private in (demo.key, demo.password, demo.folder):
        expect(page.locator("body")).not_to_contain_text(private)
    page.screenshot(path=file, animations="disabled")


def main():
    program = shutil.which("chromium") or sys.exit("The screenshots need `chromium` on PATH.")
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with running_demo() as demo, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline)
        with logged_in(browser, demo, "approver") as approver:
            make_traffic(demo, approver)
        for name, shot in SHOTS.items():
            with logged_in(browser, demo, shot.role) as page:
                take(page, demo, shot, IMAGES / name)
            print(f"{name}: {(IMAGES / name).stat().st_size // 1024} KB")


if __name__ == "__main__":
    main()
