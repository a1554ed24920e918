"""What a person does, in a real browser against a real server."""

import re

from playwright.sync_api import expect

from registry.models import Agent
from tests.support import cast
from tests.support.api import Api
from tests.support.browser import PASSWORD, log_in, log_in_as_new
from tests.support.http_service import Answer, run_http_service


def add(page, section, changes_access=False, **values):
    entry = "Tools" if section in ("Services", "Credentials", "Capabilities") else "Access"
    page.locator("#nav-sidebar-apps").get_by_role("link", name=entry).click()
    page.locator(".reach-tabs").get_by_role("link", name=section).click()
    page.locator("a.addlink").click()
    for name, value in values.items():
        field = page.locator(f"#id_{name}")
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)
    page.locator(".reach-buttons button").click()
    if changes_access:
        page.get_by_role("button", name="Confirm and save").click()
    done = page.get_by_text(re.compile(r"Saved \w+ ")).or_(page.locator("#shown-once"))
    expect(done.filter(visible=True)).to_be_visible(timeout=15_000)


def test_from_the_first_admin_link_to_a_working_call(page, gateway):
    page.goto("/")
    expect(page.get_by_text("reach user NAME --role admin")).to_be_visible()
    link = gateway.run("user", "ann", "--role", "admin").stdout.split()[-1]
    page.goto(link[link.index("/admin/") :])
    page.locator("#id_new_password1").fill(PASSWORD)
    page.locator("#id_new_password2").fill(PASSWORD)
    page.get_by_role("button", name="Set password").click()
    page.wait_for_url("/admin/login/")
    log_in(page, "ann")
    expect(page.get_by_text("First steps")).to_be_visible()

    with run_http_service() as crm:
        add(page, "Services", name="crm", adapter="http", config=f"base_url: {crm.url}")
        add(page, "Credentials", name="crm-key", service="crm", type="bearer", secret=cast.SHOP_SECRET)
        schema = "type: object\nrequired: [id]\nproperties:\n  id: {type: string}"
        route = "service: crm\npath: /customers/{id}"
        add(page, "Capabilities", name="find_customer", input_schema=schema, endpoint_config=route)
        add(page, "Agents", name="helper")
        add(page, "Grants", changes_access=True, subject="helper", action="read", resource="crm/*")
        add(page, "Keys", holder="agent:helper")
        helper = Api(gateway.url, page.locator("#shown-once").inner_text())
        assert helper.finished(helper.call("find_customer", {"id": "7"}))["result"] == {"ok": True}
        (request,) = crm.requests
    assert (request.path, request.headers["authorization"]) == ("/customers/7", f"Bearer {cast.SHOP_SECRET}")


def test_an_approver_resolves_an_unknown_call_from_the_home_page(page, support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    reply = support.finished(support.call("refund_order", cast.REFUND))
    log_in_as_new(page, "amy", "approver")
    page.get_by_text("1 call needs to be resolved").click()
    page.get_by_role("link", name="Resolve", exact=True).click()
    expect(page.locator("#content dt:has-text('amount') + dd")).to_have_text("25")
    page.get_by_label("It did not happen").check()
    page.get_by_role("button", name="Record what happened").click()
    expect(page.get_by_text("The resolution is recorded")).to_be_visible()
    assert support.task(reply)["meta"]["resolution"] == "not_applied"


def test_an_admin_deletes_ticked_rows_and_finds_it_in_the_history(page, shop):
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/registry/agent/")
    page.get_by_role("row", name="stranger").get_by_role("checkbox").check()
    page.locator("select[name=action]").select_option("delete_selected")
    page.locator("button[name=index]").click()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Deleted agent stranger")).to_be_visible()
    assert [agent.name for agent in Agent.objects.all()] == ["support"]

    page.goto("/admin/audit/entry/")
    page.get_by_text("People and ids").click()
    page.locator("input[name=actor]").fill("ann")
    page.get_by_label("Kind").first.click()
    page.get_by_label("Configuration change").last.check()
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    expect(page.locator("#result_list")).to_contain_text("agent stranger")


def test_the_api_reference_renders_with_no_outside_request(page):
    page.goto("/v1/docs")
    expect(page.locator('[data-path="/v1/call"]')).to_be_visible(timeout=15_000)
