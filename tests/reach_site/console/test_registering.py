"""From "here is our API" to an agent's call, in a real browser against a real server."""

from playwright.sync_api import expect

from tests.reach_site.console.test_journeys import add
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.api import Api
from tests.support.browser import log_in_as_new, open_page
from tests.support.http_service import Answer, run_http_service

ORDER = {"status": "shipped", "total": 12, "customer": {"name": "Bo", "phone": "555-0100"}, "key": cast.SHOP_SECRET}
expect.set_options(timeout=15_000)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_load_state()


def publish_everything(admin):
    admin.goto("/admin/reviews/")
    for box in admin.locator("[name=chosen]").all():
        box.check()
    press(admin, "Publish ticked")


def describe_by_hand(owner, url):
    owner.goto("/admin/register/")
    owner.get_by_role("link", name="HTTP REST").click()
    owner.get_by_label("Service name").fill("crm")
    owner.get_by_label("Base URL").fill(url)
    press(owner, "Save and continue")
    expect(owner.get_by_text("An admin must accept the address of crm")).to_be_visible()
    owner.locator("[name='config.name']").fill("X-API-Key")
    owner.get_by_label("Secret").fill(cast.SHOP_SECRET)
    press(owner, "Save and continue")
    owner.get_by_label("Tool name").fill("find_order")
    owner.locator("#id_description").fill("One order. Use when a customer asks where it is.")
    expect(owner.locator("#advice")).not_to_contain_text("Say when to use it")
    owner.get_by_label("Path", exact=True).fill("/orders/{order_id}")
    press(owner, "Query")
    expect(owner.get_by_label("Timeout (ms)")).to_have_value("3000")
    expect(owner.get_by_label("Retries")).to_have_value("1")
    owner.locator("#id_row-0-name").fill("order_id")
    owner.locator("#id_row-0-required").check()
    owner.locator("#id_row-0-value").fill("A1")
    press(owner, "Add a parameter")
    owner.locator("#id_row-1-name").fill("view")
    owner.locator("#id_row-1-choices").fill("short\nfull")
    press(owner, "Run the test")
    expect(owner.get_by_text("an admin has yet to accept")).to_be_visible()
    press(owner, "Save draft")


def try_and_shape(owner):
    owner.goto("/admin/register/")
    owner.get_by_role("link", name="find_order").click()
    owner.locator("#id_row-0-value").fill("A1")
    press(owner, "Run the test")
    expect(owner.locator("#raw")).to_contain_text("555-0100")
    owner.keyboard.press("Tab")
    expect(owner.get_by_role("button", name="Run the test")).to_be_focused()
    assert cast.SHOP_SECRET not in owner.content()
    for label in ("Hide customer.phone", "Keep status", "Keep customer"):
        owner.get_by_label(label, exact=True).check()
    owner.get_by_label("Summary line").fill("It is {status}")
    owner.get_by_label("Check replies against").select_option("inferred")
    expect(owner.locator("#summary")).to_have_text("It is shipped")
    expect(owner.locator("#result-shown")).not_to_contain_text("555-0100")
    press(owner, "Send for review")
    expect(owner.get_by_text("find_order is sent for review")).to_be_visible()


def ask_to_test_a_write_as_a_read(owner, url):
    owner.goto("/admin/register/")
    owner.get_by_label("Tool name").fill("peek")
    owner.get_by_label("curl command").fill(f"""curl {url}/refunds --json '{{"amount": 9000}}' -b a=1""")
    press(owner, "Fill in the form")
    owner.get_by_label("Kind of call").select_option("read")
    press(owner, "Run the test")
    press(owner, "Send the write")
    expect(owner.locator("#outcome")).to_contain_text("this is an unreviewed request")


def test_an_owner_registers_a_tool_by_form_and_an_agent_calls_it(page, browser, gateway, approver):
    owner = page
    with run_http_service() as crm, open_page(browser, gateway.url) as admin:
        crm.on("GET", "/orders/*", Answer(json=ORDER))
        log_in_as_new(owner, "olga", "owner")
        log_in_as_new(admin, "ann", "admin")
        rival = Visitor("otto", "owner")
        cast.configure(
            teams=[{"name": "care", "members": ["olga"]}, {"name": "field", "members": ["otto"]}],
            agents=[{"name": "helper"}],
            rules=[{"name": "no-writes", "capability": "refund*", "when": "true", "effect": "deny"}],
        )
        helper = Api(gateway.url, cast.agent_key("helper"))

        def assert_out_of_reach():
            assert "crm" not in rival.read("/admin/register/")
            for path in ("services/crm/", "services/crm/credential/", "services/crm/tool/", "tools/find_order/"):
                assert rival.get(f"/admin/register/{path}").status_code == 404
                assert rival.send(f"/admin/register/{path}", do="test").status_code == 404

        describe_by_hand(owner, crm.url)
        assert crm.requests == []
        assert_out_of_reach()
        owner.get_by_role("link", name="Send service crm for review").click()
        press(owner, "Send for review")
        publish_everything(admin)
        try_and_shape(owner)
        assert helper.call("find_order", {"order_id": "A1"}).http == 404
        publish_everything(admin)
        add(admin, "Grants", changes_access=True, subject="helper", action="read", resource="crm/*")
        reply = helper.finished(helper.call("find_order", {"order_id": "B2", "view": "full"}))
        assert reply["result"] == {"status": "shipped", "customer": {"name": "Bo", "phone": "[redacted]"}}
        assert [each.headers["X-API-Key"] for each in crm.requests if "B2" in each.path] == [cast.SHOP_SECRET]
        assert_out_of_reach()

        ask_to_test_a_write_as_a_read(owner, crm.url)
        deciding = approver("root", "admin")
        deciding.decide(deciding.queue()[0], approve=False, reason="That is a refund")
        expect(owner.locator("#outcome")).to_contain_text("That is a refund")
        press(owner, "Send for review")
        admin.goto("/admin/reviews/")
        expect(admin.get_by_text("but its request can change things")).to_be_visible()
        assert helper.call("peek", {"amount": 9000}).http == 404
        assert "POST" not in {each.method for each in crm.requests}


def test_the_keyboard_can_skip_the_sidebar(page):
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/register/")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Tool name")).to_be_focused()
