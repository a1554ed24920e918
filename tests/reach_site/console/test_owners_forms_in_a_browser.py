"""The guided form's controls for values with parts, and its care for what was typed, in a real browser."""

from decimal import Decimal

from playwright.sync_api import expect

from tests.reach_site.console.test_guided_form import NOWHERE, SECRET, START, stored, tool_url
from tests.reach_site.console.test_owners_forms import ROUTE, SCHEMA
from tests.reach_site.console.test_registering import press
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer, run_http_service


def control(page, label):
    return page.get_by_label(label, exact=True).and_(page.locator("input, select, textarea, button"))


def test_nested_values_routes_and_masks_are_filled_in_with_controls(page):
    with run_http_service() as shop:
        shop.on("POST", "/orders/*", Answer(json={"ok": True, "lines": [{"sku": "A"}]}))
        log_in_as_new(page, "olga", "owner")
        tool = {"name": "edit_order", "input_schema": SCHEMA, "endpoint_config": ROUTE}
        cast.configure(
            teams=[{"name": "care", "members": ["olga"]}],
            services=[cast.http_service("shop", shop.url, team="care")],
            capabilities=[tool],
        )
        page.goto(tool_url("edit_order"))
        page.locator("#id_row-0-value").fill("A1")
        lines, negated = "Value for the test: lines", "Value for the test: filter"
        for number, (sku, qty) in enumerate([("first", "many"), ('say "007"', "9007199254740995")], 1):
            control(page, f"Add an item: {lines}").press("Enter")
            page.keyboard.type(sku)
            control(page, f"{lines}, Item {number}, qty").fill(qty)
        control(page, f"Move up: {lines}, Item 2").click()
        control(page, f"Fill in: {negated}").click()
        control(page, f"Fill in: {negated}, not").click()
        control(page, f"{negated}, not, tag").select_option(label="1")
        control(page, "More values, note").fill("Urgent")
        press(page, "Run the test")
        press(page, "Send the write")
        expect(page.get_by_text("Item 2 › qty: must be a whole number, not text")).to_be_visible()
        assert shop.requests == []

        control(page, f"{lines}, Item 2, qty").fill("2")
        press(page, "Run the test")
        expect(page.locator("#request-shown")).to_contain_text("/orders/{order_id}")
        press(page, "Send the write")
        expect(page.locator("#raw dt", has_text="sku")).to_be_visible()
        assert shop.requests[-1].json() == {
            "lines": [{"sku": 'say "007"', "qty": 9007199254740995}, {"sku": "first", "qty": 2}],
            "filter": {"not": {"tag": 1}},
            "note": "Urgent",
        }

    control(page, "Add an item: Further routes").click()
    control(page, "Further routes, Item 1, Service").select_option(label="shop")
    control(page, "Further routes, Item 1, Path").fill("/old/{order_id}")
    control(page, "Field to add: Further routes, Item 1").select_option(label="Method")
    control(page, "Add this field: Further routes, Item 1").click()
    control(page, "Further routes, Item 1, Method").select_option(label="PUT")
    control(page, "Add an item: Hide by pattern").click()
    control(page, "Hide by pattern, Item 1, Pattern").fill(r"ACC-\d+")
    page.get_by_text("Limits and fields").nth(1).click()
    control(page, "Limits and fields, Fields, Item 1, Name").fill("code")
    page.get_by_text("Advanced: approval").click()
    page.get_by_label("Rate limit: Burst").fill("5")
    page.get_by_label("Rate limit: Calls a second").fill("0.50")
    press(page, "Send for review")

    sent = stored("edit_order")
    assert sent["endpoint_config"] == [ROUTE, {"service": "shop", "path": "/old/{order_id}", "method": "PUT"}]
    assert (sent["mask"], sent["rate_limit"]) == (
        [{"pattern": r"ACC-\d+"}],
        {"capacity": 5, "refill_per_sec": Decimal("0.5")},
    )
    assert sent["input_schema"]["properties"]["lines"]["items"]["required"] == ["code"]
    assert sent["input_schema"] | {"properties": SCHEMA["properties"]} == SCHEMA


def test_nothing_typed_is_lost_to_a_mistyped_name_or_a_visit_to_another_step(page):
    log_in_as_new(page, "olga", "owner")
    cast.configure(teams=[{"name": "care", "members": ["olga"]}])
    page.on("dialog", lambda dialog: dialog.dismiss())
    page.goto(START)
    page.get_by_label("Tool name").fill("find order")
    page.get_by_label("Service name").fill("crm")
    page.get_by_label("curl command").fill(f"curl {NOWHERE}/rest/api/3/orders/123.json -u bo:{SECRET}")
    press(page, "Fill in the form")
    assert SECRET not in page.content()
    page.get_by_label("Tool name").fill("find_order")
    press(page, "Fill in the form")
    expect(page.get_by_label("Path", exact=True)).to_have_value("/rest/api/3/orders/{order_id}.json")

    page.goto(f"{START}services/crm/tool/")
    page.get_by_label("Path", exact=True).fill("/orders/{id}")
    press(page, "Add a parameter")
    page.locator("#id_row-1-name").fill("id")
    page.get_by_role("link", name="Credential", exact=True).click()
    page.get_by_label("Secret").fill("another-secret")
    press(page, "Save and continue")
    expect(page.get_by_text("This is what you had typed")).to_be_visible()
    expect(page.locator(".errorlist")).to_have_count(0)
    page.get_by_label("Tool name").fill("list_lines")
    press(page, "Save draft")
    expect(page.get_by_text("Tick Required")).to_be_visible()
    page.locator("#id_row-1-required").check()
    press(page, "Save draft")
    assert stored("list_lines")["endpoint_config"]["path"] == "/orders/{id}"

    page.goto("/admin/registry/credential/")
    page.locator("a[href*='credential/add/']").first.click()
    assert page.url.partition("/admin/")[2].startswith("register/") and "YAML" not in page.content()
