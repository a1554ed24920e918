"""Double clicks, reloads and ended logins, as a real browser sends them."""

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from registry.access.people import password_link, save_person
from registry.accounts.models import Submission
from registry.models import Agent, Capability, Key
from routing.search.models import SuggestedExample
from tests.support import cast
from tests.support.accounts import TWO_STEP, app_code
from tests.support.browser import PASSWORD, log_in, log_in_as_new
from tests.support.flows import stock_shop

# The second click comes once the first request has left. A browser would merge two in the same instant.
_CLICK_TWICE = "button => { button.click(); setTimeout(() => button.click(), 20); }"


def click_twice(page, name):
    with page.expect_event("load"):
        page.get_by_role("button", name=name).evaluate(_CLICK_TWICE)


def test_a_new_admin_double_clicks_and_reloads_their_way_to_one_key(page, teams):
    page.goto(password_link(cast.HOST, cast.person("ann", "admin")))
    for box in page.locator("[type=password]").all():
        box.fill(PASSWORD)
    click_twice(page, "Set password")
    expect(page.get_by_text("Your password is set")).to_have_count(1)

    log_in(page, "ann")
    page.goto(f"{TWO_STEP}?next=/admin/registry/key/add/")
    page.get_by_label("Code").fill(app_code(page.locator("#totp-key").inner_text().replace(" ", "")))
    page.get_by_label("Your password").fill(PASSWORD)
    click_twice(page, "Turn on")
    codes = page.locator("#shown-once").inner_text()
    page.reload()
    assert page.locator("#shown-once").inner_text() == codes and len(codes.split()) == 10

    page.get_by_role("link", name="Done").click()
    page.get_by_label("Holder").select_option("agent:support")
    click_twice(page, "Create key")
    key = page.locator("#shown-once").inner_text()
    page.reload()
    assert page.locator("#shown-once").inner_text() == key and Key.objects.count() == 1

    page.context.clear_cookies()
    page.goto("/admin/registry/key/")
    page.get_by_label("Username").fill("ann")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.get_by_label("Code").fill(codes.split()[0])
    click_twice(page, "Log in")
    expect(page).to_have_url("/admin/registry/key/")


def test_a_form_stays_as_typed_through_an_ended_login_a_lost_role_and_too_much_text(page, teams):
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/registry/agent/add/")
    page.locator("#id_name").fill("careful")
    description, save = page.get_by_label("Description"), page.get_by_role("button", name="Save")

    description.evaluate("box => { box.hidden = true; box.value = 'x'.repeat(2_700_000); }")
    save.click()
    expect(page.get_by_text("This form is too large")).to_be_visible()
    description.evaluate("box => { box.value = 'Took an hour to write'; box.hidden = false; }")

    Session.objects.all().delete()
    save.click()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Log in again").click()
    log_in(opened.value, "ann")

    save_person(cast.HOST, "ann", roles=["auditor"])
    save.click()
    expect(page.get_by_text("Your roles do not allow this")).to_be_visible()
    assert Submission.objects.count() == 1, "only the login changed anything"

    save_person(cast.HOST, "ann", roles=["admin"])
    save.click()
    expect(page.get_by_text("Saved agent careful")).to_be_visible()
    assert Agent.objects.get(name="careful").description == "Took an hour to write"


def test_a_workflow_and_a_chosen_file_outlast_a_login_and_are_sent_after_the_next(page, shop):
    stock_shop(shop)
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/registry/workflow/add/")
    page.get_by_label("Name").fill("claim")
    importing = page.context.new_page()
    importing.goto("/admin/import/")
    importing.locator("[type=file]").set_input_files({"name": "a.json", "mimeType": "text/plain", "buffer": b"{}"})

    Session.objects.all().delete()
    importing.locator("form.reach-import button").last.click()
    expect(importing.get_by_text("Your login has ended")).to_be_visible()
    assert importing.locator("[type=file]").input_value().endswith("a.json")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Your login has ended")).to_be_visible()

    log_in(page.context.new_page(), "ann")
    page.locator("#id_steps").fill("- {id: look, capability: look}")
    expect(page.locator("#graph .flow-node")).to_have_count(1)
    click_twice(page, "Save")
    expect(page.get_by_text("Saved workflow claim")).to_be_visible()
    with importing.expect_event("load"):
        importing.locator("form.reach-import button").last.click()
    expect(importing.get_by_text("a.json").first).to_be_visible()


def test_a_page_that_reports_an_error_by_reloading_keeps_what_was_typed(page, teams):
    SuggestedExample.objects.create(capability=Capability.objects.get(name="query_order"), text="my order", digest="1")
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/finding/examples/")
    box, accept = page.locator("[name=text]"), page.get_by_role("button", name="Accept")
    box.fill("订单" * 1000)
    accept.click()
    expect(page.locator("#form-error")).to_contain_text("must have 1 to 500 characters")
    expect(box).to_have_value("订单" * 1000)

    box.fill("where is my order")
    accept.click()
    expect(page.get_by_text("Added as an example")).to_be_visible()
