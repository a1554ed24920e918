"""Editing, running and watching a workflow in the console."""

import re

from playwright.sync_api import expect

from audit.models import Entry
from reach_base.pages.display import page_url
from registry.models import Capability, Workflow
from routing.calls.models import Call
from routing.workflows.models import Run
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.flows import define, sent, step, stock_shop, undo, waited_for
from tests.support.http_service import Answer

STEPS = """
- {id: look, capability: look}
- {id: peek, capability: peek, optional: true}
- id: reserve
  capability: reserve
  params: {note: "${input.note}", seen: "${look.ok}"}
  compensate: {capability: undo}
- {id: payout, capability: held, needs: [reserve, peek]}
- {id: ship, capability: ship, needs: [payout]}
"""
TRACES = "/admin/traces/"
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_workflow_is_drawn_as_it_is_typed_then_run_watched_and_cancelled(page, shop):
    stock_shop(shop)
    cast.configure(grants=[cast.grant(resource="workflow/*")])
    log_in_as_new(page, "ann", "admin")
    page.goto(page_url(Workflow, "add"))
    page.get_by_label("Name").fill("claim")
    page.get_by_label("Input schema").fill("{type: object, properties: {note: {type: string}}}")
    page.locator("#id_steps").fill(STEPS.replace("[payout]", "[ship]"))
    expect(page.locator("#graph")).to_contain_text("step ship: waits for itself")
    page.locator("#id_steps").fill(STEPS)
    expect(page.locator("#graph .flow-node")).to_have_count(5)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("region", name="What this does to access")).to_contain_text("support can call claim")
    page.get_by_role("button", name="Confirm and save").click()

    page.get_by_role("link", name="claim", exact=True).click()
    page.get_by_role("link", name="Run now").click()
    page.get_by_label("Parameters").fill(f'note: "{MARKUP}"')
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("[data-step=payout]")).to_have_attribute("data-status", "awaiting_approval", timeout=15_000)
    expect(page.locator("#step-reserve")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Cancel run").click()
    page.get_by_role("button", name="Cancel run").click()

    expect(page.locator("[data-step=reserve]")).to_have_attribute("data-status", "compensated", timeout=15_000)
    expect(page.locator("#run-status")).to_contain_text("Cancelled", timeout=15_000)
    assert sorted(sent(shop)) == ["look", "peek", "reserve", "undo"]
    entry = Entry.objects.get(kind="call", capability="claim")
    assert (entry.actor, entry.detail["reasons"][-1]) == ("ann", "started in the console by ann")


def test_the_form_refuses_what_a_manifest_would_and_keeps_versions(admin, shop):
    stock_shop(shop)
    define(step("pay"))
    row = Workflow.objects.get(name="flow")

    assert (
        "step a: there is no capability" in errors(admin.submit(url(row), steps="[{id: a, capability: no}]"))["steps"]
    )
    assert "Nothing was changed" in admin.submit(url(row)).text
    admin.submit(url(row), steps="[{id: a, capability: ship}]")
    admin.send(f"{url(row, 'versions')}?from=2&to=1")

    row.refresh_from_db()
    assert (row.version, row.steps, row.requires_approval) == (3, [step("pay")], None)
    assert admin.get(page_url(Capability, "change", row.pk)).url == url(row)


def test_run_now_has_only_the_agents_rights_and_a_form_sent_twice_runs_once(admin, support, shop):
    stock_shop(shop)
    define(step("pay"))
    start = url(Workflow.objects.get(name="flow"), "run")

    assert "no grant lets stranger" in admin.submit(start, agent="stranger").text
    assert "names with their values" in admin.submit(start, params="[1]").text
    form = admin.open_form(start)
    admin.submit(start, form), admin.submit(start, form)

    assert support.finished({"task_id": Run.objects.get(capability="flow").pk})["status"] == "success"
    assert sent(shop) == ["pay"]


def test_an_error_is_said_in_words_with_its_fields_folded_away(admin, support, shop):
    stock_shop(shop)
    shop.on("POST", "/ship", Answer(status=422, json={"why": MARKUP}))
    define(step("pay"), step("ship", needs=["pay"]))
    run = Run.objects.get(pk=support.call("flow", trace_id="t")["task_id"])

    for page in (admin.read(url(run)), admin.read(page_url(Call, "change", run.pk)), admin.read(TRACES, id="t")):
        unfolded = re.sub(r'<details class="reach-help">.*?</details>', "", page, flags=re.DOTALL)
        assert "Carried out and not undone: pay." in unfolded and "with status 422" in unfolded
        assert "retries_left" in page and "retries_left" not in unfolded and MARKUP not in page


def test_auditors_watch_runs_and_others_see_none(admin, support, shop):
    stock_shop(shop)
    define(step("reserve", compensate=undo()), step("held", needs=["reserve"]))
    reply, row = support.call("flow", trace_id="t"), Workflow.objects.get(name="flow")
    run, auditor = Run.objects.get(pk=reply["task_id"]), Visitor("aud", "auditor")

    assert "Step held waits for approval" in auditor.read(url(run)) and "flow-node" in auditor.read(url(row))
    for visitor in (Visitor("olga", "owner"), Visitor("abe", "approver")):
        assert {visitor.get(path).status_code for path in (url(run), url(row), page_url(Run, "changelist"))} == {403}
    for path in (url(run, "cancel"), url(row, "run"), page_url(Workflow, "preview")):
        assert auditor.send(path).status_code == 403
    assert waited_for(support.task(reply))["step"] == "held"
    for path in (
        "/admin/traces/?id=t",
        "/admin/calls/call/live/",
        "/admin/catalogue/",
        "/admin/registry/agent/named/support/",
    ):
        assert "flow" in admin.read(path, **{"id": "t"} if "?" in path else {})
    assert "Allowed" in admin.submit("/admin/access-check/", agent="support", capability="flow").text


def test_run_now_names_no_user_and_its_waiting_run_is_counted_as_such(admin, support, shop):
    stock_shop(shop)
    define(step("held", params={"amount": 77, "password": "hunter2-hunter2"}), state="draft")
    row = Workflow.objects.get(name="flow")
    assert "Run now" not in admin.read(url(row)) and "cannot be run" in admin.read(url(row, "run"))

    define(step("held", params={"amount": 77, "password": "hunter2-hunter2"}))
    admin.submit(url(row, "run"))
    run = {"task_id": Run.objects.get(capability="flow").pk}
    support.reaches(run, "awaiting_approval")
    held = waited_for(support.task(run))["task_id"]

    board = admin.get("/admin/calls/call/live/", {"status": "awaiting_approval"}).context_data
    assert ({name: count for name, _, count in board["counts"] if count}, len(board["rows"])) == (
        {"awaiting_approval": 2},
        2,
    )
    assert admin.get("/admin/calls/call/", {"status__exact": "queued"}).context_data["cl"].result_count == 0
    for page in (
        admin.send("/admin/calls/call/cancel_selected/", selected=held),
        admin.get(f"/admin/calls/call/{held}/cancel/"),
    ):
        assert ">77<" in page.text and "hunter2" not in page.text
    admin.send(f"/admin/approvals/{held}/", decision="approve")
    assert support.finished(run)["status"] == "success"
