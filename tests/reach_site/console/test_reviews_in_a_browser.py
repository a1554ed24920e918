"""What an owner and a reviewer each see of a change on its way, in two browsers."""

import pytest
from playwright.sync_api import expect

from registry.models import Capability, Proposal, Service
from routing.search.models import SuggestedExample
from tests.reach_site.console.test_forms_in_a_browser import click_twice
from tests.reach_site.console.test_guided_form import NOWHERE, SECRET, START, stored, tool_url
from tests.reach_site.console.test_registering import press
from tests.reach_site.console.visitor import url
from tests.support import cast
from tests.support.browser import log_in_as_new, open_page
from tests.support.teams import DEPOT_URL

QUEUE = "/admin/reviews/"


@pytest.fixture
def olga(page, staff):
    log_in_as_new(page, "olga", "owner")
    return page


@pytest.fixture
def ann(browser, gateway, staff):
    with open_page(browser, gateway.url) as page:
        log_in_as_new(page, "ann", "admin")
        yield page


def query_order():
    return Capability.objects.get(name="query_order")


def test_a_change_outlasts_an_example_and_a_decline_and_goes_live_with_its_description(olga, ann):
    before, wording = query_order().description, "Finds an order, in the given currency."
    olga.goto(tool_url("query_order"))
    olga.locator("#id_description").fill(wording)
    press(olga, "Add a parameter")
    olga.locator("#parameters [name$=-name]").last.fill("currency")
    press(olga, "Send for review")
    SuggestedExample.objects.create(capability=query_order(), text="where is my order", digest="1")
    olga.goto("/admin/finding/examples/")
    press(olga, "Accept")
    expect(olga.get_by_text("Added as an example")).to_be_visible()

    ann.goto(QUEUE)
    ann.get_by_label("Capability query_order").check()
    ann.get_by_label("Reason").fill("Which currencies?")
    press(ann, "Request changes to ticked")
    expect(ann.get_by_text("Changes requested on 1 proposal")).to_be_visible()
    assert (query_order().description, query_order().examples) == (before, ["where is my order"])

    olga.goto(tool_url("query_order"))
    expect(olga.get_by_text("Which currencies?")).to_be_visible()
    expect(olga.locator("#id_description")).to_have_value(wording)
    press(olga, "Send for review")
    ann.goto(QUEUE)
    ann.get_by_label("Capability query_order").check()
    click_twice(ann, "Publish ticked")
    expect(ann.get_by_text("Published 1 proposal")).to_have_count(1)
    live = query_order()
    assert (live.description, live.examples) == (wording, ["where is my order"])
    assert "currency" in live.input_schema["properties"]


def test_a_paste_and_a_draft_reach_no_admin_and_a_select_is_offered_as_a_read(olga, ann):
    olga.goto(START)
    olga.get_by_label("Tool name").fill("peek")
    olga.get_by_label("curl command").fill(f"curl {NOWHERE}/bins")
    olga.get_by_label("Service name").fill("depot")
    click_twice(olga, "Fill in the form")
    expect(olga.get_by_label("Path", exact=True)).to_have_value("/bins")

    olga.goto(f"{START}new/sql/")
    olga.locator("#id_name").fill("stock")
    olga.locator("[name='config.url']").fill("postgresql://127.0.0.1:9/stock")
    press(olga, "Save and continue")
    olga.locator("[name=secret]").fill(SECRET)
    press(olga, "Save and continue")
    expect(olga.get_by_text("This field is required")).to_be_visible()
    olga.locator("[name='config.username']").fill("reader")
    press(olga, "Save and continue")
    olga.get_by_label("Tool name").fill("level")
    olga.locator("[name='endpoint_config.statement']").fill("SELECT qty FROM stock")
    expect(olga.locator("#kind")).to_contain_text("this is a read")
    press(olga, "Save draft")

    assert (stored("level")["action"], Proposal.objects.count()) == ("read", 5)
    ann.goto(QUEUE)
    expect(ann.get_by_text("Nothing is waiting")).to_be_visible()


def test_both_are_warned_that_a_moved_service_loses_its_credential(olga, ann, staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9), cast.refund_order(timeout_ms=900)])
    olga.goto(f"{START}services/shop/")
    olga.get_by_label("Base URL").fill(DEPOT_URL)
    press(olga, "Send for review")
    expect(olga.get_by_text("shop-key is unusable")).to_be_visible()

    ann.goto(QUEUE)
    expect(ann.get_by_text("shop-key was given for another address")).to_be_visible()
    press(ann, "Publish the 2 that have no warning")
    expect(ann.get_by_text("Proposals in review: 1")).to_be_visible()
    assert Service.objects.get().config["base_url"] != DEPOT_URL


def test_a_proposal_is_edited_in_the_guided_form_and_its_reviewer_is_warned_of_lost_access(olga, ann, staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    olga.goto(url(Proposal.objects.get(name="query_order")))
    olga.get_by_role("link", name="Edit", exact=True).click()
    expect(olga.get_by_label("Retries")).to_have_value("9")
    assert "YAML" not in olga.content()
    cast.configure(staff.owner, credentials=[cast.shop_key(access="read")])

    ann.goto(QUEUE)
    expect(ann.get_by_text("agents may gain or lose tools")).to_be_visible()
    expect(ann.get_by_role("button", name="that have no warning")).to_have_count(0)


def test_the_forms_and_home_say_that_a_tool_is_disabled_or_its_change_blocked(olga, staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    cast.configure(staff.admin, capabilities=[cast.query_order(retries=0), cast.refund_order(state="disabled")])

    olga.goto("/admin/")
    for said in ("1 tool is disabled: refund_order", "blocked by someone's edit: query_order"):
        expect(olga.get_by_role("link", name=said)).to_be_visible()
    for name, said in (("refund_order", "This tool is disabled"), ("query_order", "live value of Retries is now: 0")):
        for path in (url(Capability.objects.get(name=name)), tool_url(name)):
            olga.goto(path)
            expect(olga.get_by_text(said)).to_be_visible()
