"""An admin's pages say in a real browser what has happened, and what is about to."""

import pytest
from playwright.sync_api import expect

from audit.models import Entry
from reach_base.pages.display import page_url
from registry.models import Agent, Capability, Grant, Person, Rule, Service, Workflow
from routing.calls.models import Call
from routing.workflows.models import Run
from routing.workflows.schedules.models import Schedule
from tests.reach_site.console.test_registering import press
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.flows import define, step, stock_shop
from tests.support.http_service import Answer

SOON = {"timeout": 15_000}


@pytest.fixture
def ann(page, shop):
    log_in_as_new(page, "ann", "admin")
    return page


def says(page, text):
    expect(page.locator("#content")).to_contain_text(text, use_inner_text=True, ignore_case=True, **SOON)


def test_check_access_agrees_with_a_call_about_steps_aliases_and_a_stopped_agent(ann, support):
    def check(capability, params=""):
        ann.goto(f"/admin/access-check/?agent=support&capability={capability}")
        ann.get_by_label("Parameters").fill(params)
        press(ann, "Check")
        return ann.locator(".reach-row", has_text="Verdict")

    spaced = {"type": "object", "required": ["order id"], "properties": {"order id": {"type": "integer"}}}
    rules = [
        {"name": effect, "capability": "refund_order", "when": f"params.amount > {limit}", "effect": effect}
        for effect, limit in (("deny", 500), ("approve", 50))
    ]
    route = {"service": "shop", "path": "/orders"}
    cast.configure(capabilities=[cast.query_order(input_schema=spaced, endpoint_config=route)], rules=rules)
    define(step("first", "refund_order", {"order_id": "A1", "amount": "${input.amount}"}))
    expect(check("query_order", "order_id: 7")).to_contain_text("Allowed")
    expect(check("flow", "amount: 60")).to_contain_text("Needs approval")
    expect(check("flow", "amount: 600")).to_contain_text("Denied")
    assert support.call("query_order", {"order_id": 7}, dry_run=True).http == 200

    ann.goto(url(Agent.objects.get(name="support")))
    ann.get_by_role("link", name="Stop agent support").click()
    press(ann, "Stop now")
    says(ann, "Emergency stop: agent support, by ann")
    expect(check("query_order", "order_id: 7")).to_contain_text("paused")
    assert support.call("query_order", {"order_id": 7})["error"]["code"] == "paused"

    ann.goto(url(Capability.objects.get(name="query_order")))
    ann.get_by_role("link", name="Stop service shop").click()
    press(ann, "Stop now")
    says(ann, "Emergency stop: service shop")
    ann.goto(url(Service.objects.get()))
    expect(ann.get_by_role("link", name="Resume service shop")).to_be_visible()


def test_what_a_change_breaks_or_adds_is_said(ann):
    ann.goto(page_url(Rule, "add"))
    ann.get_by_label("Name").fill("cap")
    ann.get_by_label("Capability").fill("refund_order")
    ann.get_by_label("When").fill('params.amount > "500"')
    ann.get_by_label("Effect").select_option("deny")
    press(ann, "Save")
    says(ann, "cannot be checked for refund_order")
    assert not Rule.objects.exists()

    ann.goto(url(Service.objects.get()))
    ann.get_by_label("Choice of credential").select_option("user")
    press(ann, "Save")
    says(ann, "support can no longer call query_order, refund_order")

    ann.goto(page_url(Grant, "add"))
    says(ann, "workflow/NAME")
    cast.configure(grants=[cast.grant("user:u-7", "write")])
    ann.goto(url(Grant.objects.get(subject="user:u-7"), "delete"))
    press(ann, "Delete")
    expect(ann.get_by_text("Deleted grant allow user:u-7 write shop/*.")).to_be_visible()
    expect(ann.get_by_text("Also added grant allow group:nobody")).to_be_visible()


def test_only_the_newest_password_link_works_and_a_pasted_key_finds_its_row(ann):
    def add(name):
        ann.goto(page_url(Person, "add"))
        ann.get_by_label("Username").fill(name)
        press(ann, "Save")

    add("bob")
    links, bob = [ann.locator("#shown-once").inner_text()], Person.objects.get(username="bob")
    ann.goto(url(bob, "invite"))
    press(ann, "New password link")
    links.append(ann.locator("#shown-once").inner_text())
    ann.goto(url(bob))
    ann.get_by_label("Email address").fill("bob@example.com")
    press(ann, "Save")
    add("Bob")
    says(ann, "bob already exists")
    assert [Visitor().get(link).status_code for link in links] == [410, 200]

    ann.goto("/admin/registry/key/add/")
    ann.get_by_label("Holder").select_option("agent:support")
    ann.get_by_role("textbox", name="Name").fill("Help desk")
    press(ann, "Create key")
    key = ann.locator("#shown-once").inner_text()
    ann.goto("/admin/registry/key/")
    ann.locator("#content [name=q]").fill(key)
    ann.keyboard.press("Enter")
    expect(ann.get_by_role("textbox", name="Name")).to_have_value("Help desk")


def test_a_run_is_started_for_nobody_waits_as_awaiting_approval_and_fails_in_words(ann, shop):
    stock_shop(shop)
    shop.on("POST", "/ship", Answer(status=422, json={"why": "No such street"}))
    steps = step("held", params={"amount": 77}), step("ship", needs=["held"])
    define(*steps, state="draft")
    ann.goto(url(Workflow.objects.get(name="flow")))
    expect(ann.get_by_role("link", name="Run now")).to_have_count(0)
    define(*steps)
    ann.reload()
    ann.get_by_role("link", name="Run now").click()
    expect(ann.get_by_label("End user")).to_have_value("")
    press(ann, "Run now")
    says(ann, "Step held waits for approval")

    ann.goto("/admin/calls/call/live/")
    for count in ("Queued 0", "Awaiting approval 2"):
        expect(ann.get_by_role("link", name=count)).to_be_visible(**SOON)
    ann.get_by_label("Select held").check()
    ann.get_by_role("button", name="Cancel selected calls").click()
    expect(ann.locator("#content dt:has-text('amount') + dd")).to_have_text("77")

    ann.goto("/admin/approvals/")
    ann.get_by_role("button", name="Approve").click()
    expect(ann.get_by_text("Approved by ann")).to_be_visible(**SOON)
    ann.goto(url(Run.objects.get(capability="flow")))
    says(ann, "Carried out and not undone: held.")
    says(ann, "No such street")
    assert "retries_left" not in ann.locator("#run").inner_text()


def test_a_resolution_is_shown_in_the_words_that_were_chosen(ann, support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    call = Call.objects.get(pk=support.finished(support.call("refund_order", cast.REFUND))["task_id"])
    ann.goto(url(call))
    ann.get_by_label("It happened").check()
    press(ann, "Record what happened")

    for path in (url(call), page_url(Call, "changelist"), f"/admin/traces/?id={call.trace_id}"):
        ann.goto(path)
        says(ann, "It happened")
        assert "applied" not in ann.locator("#content").inner_text().lower()
    ann.goto(page_url(Entry, "changelist"))
    says(ann, "ann found that it took effect")


def test_a_schedule_names_its_zone_and_long_pages_and_phones_keep_their_shape(ann):
    daily = {"name": "daily", "agent": "support", "capability": "query_order", "params": cast.ORDER}
    cast.configure(
        schedules=[daily | {"cron": "0 9 1 1 *", "time_zone": "Asia/Shanghai"}],
        capabilities=[cast.query_order(retries=9)],
    )
    ann.goto(page_url(Schedule, "changelist"))
    says(ann, "(Asia/Shanghai)")

    tool = Capability.objects.get(name="query_order")
    ann.goto(url(tool))
    column = ann.locator("#page > div:has(#nav-sidebar)")
    expect(column).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    assert column.bounding_box()["height"] >= ann.locator("#content").bounding_box()["height"] > 2000

    ann.set_viewport_size({"width": 360, "height": 700})
    ann.goto(url(tool, "versions"))
    lines = "cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length; }"
    assert {head.evaluate(lines) for head in ann.locator(".reach-versions th:not(:empty)").all()} == {1}
    assert ann.evaluate("document.documentElement.scrollWidth") == 360
