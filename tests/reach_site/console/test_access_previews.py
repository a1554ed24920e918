"""A change that gives or takes away access shows that before it is saved."""

import re
from html import unescape

import pytest
from django.urls import reverse
from django.utils.html import strip_tags
from playwright.sync_api import expect

from audit.models import Entry
from reach_base.pages.display import page_url
from registry.admin.base import SEEN
from registry.credentials.secrets import read_secrets
from registry.manifests.files import export_manifest
from registry.models import Agent, Capability, Credential, EndUser, Grant, Person, Rule, Service
from tests.reach_site.console.conftest import NOWHERE
from tests.reach_site.console.test_importing import description, place, upload
from tests.reach_site.console.visitor import Visitor, fields_in, url
from tests.support import cast
from tests.support.browser import log_in_as_new

BOTH = "query_order, refund_order"
PREVIEW = "What this does to access"


@pytest.fixture
def registered(store):
    cast.configure(**cast.shop_manifest(NOWHERE), end_users=[{"user_id": "u-7", "groups": ["clerks"]}])


def words(response):
    return re.sub(r"\s+", " ", unescape(strip_tags(response.text)))


def test_an_admin_is_shown_each_change_first_and_keeps_what_they_typed(page, support):
    cast.configure(end_users=[{"user_id": "gone", "enabled": False}])
    preview = page.get_by_role("region", name=PREVIEW)
    log_in_as_new(page, "ann", "admin")

    page.goto(page_url(Rule, "add"))
    page.get_by_label("Name").fill("cap")
    page.get_by_label("When").fill("params.amount > 500")
    page.get_by_label("Effect").select_option("deny")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Rule cap cannot be checked for query_order")).to_be_visible()
    page.get_by_label("Capability").fill("refund_order")
    page.get_by_role("button", name="Confirm and save").click()
    expect(preview).to_contain_text("Other rules apply when support calls refund_order.")
    assert not Rule.objects.exists()
    page.get_by_role("button", name="Confirm and save").click()
    expect(page.get_by_text("Saved rule cap")).to_be_visible()

    page.goto(url(EndUser.objects.get(), "delete"))
    expect(preview).to_contain_text(f"support can call {BOTH}, for end user gone.")

    page.goto(url(Credential.objects.get()))
    page.get_by_label("Access", exact=True).select_option("read")
    page.get_by_label("Secret", exact=True).fill("sk-new-0123456789")
    page.get_by_role("button", name="Save").click()
    expect(preview).to_contain_text("support can no longer call refund_order.")
    page.get_by_role("button", name="Confirm and save").click()
    expect(page.get_by_text("Saved credential shop-key")).to_be_visible()
    assert read_secrets(Credential.objects.get())["secret"] == "sk-new-0123456789"
    assert support.call("refund_order", cast.REFUND).outcome == (403, "denied", "no_credential")


def test_every_kind_of_edit_is_previewed_and_saves_nothing(admin, registered):
    tool, grants = url(Capability.objects.get(name="refund_order")), page_url(Grant, "add")
    edits = [
        (grants, cast.grant("stranger", "read"), "stranger can call query_order."),
        (
            grants,
            cast.grant("group:clerks", "write"),
            "support can no longer call refund_order, for every end user but u-7.",
        ),
        (url(Service.objects.get()), {"credentials_by": "user"}, f"support can no longer call {BOTH}."),
        (url(Service.objects.get()), {"config": f"base_url: {NOWHERE}/v2"}, "There is no credential that can be used."),
        (url(Agent.objects.get(name="support")), {"requires_user": "on"}, f"{BOTH}, when it names no end user."),
        (url(EndUser.objects.get()), {"enabled": []}, f"support can no longer call {BOTH}, for end user u-7."),
        (tool, {"requires_approval": "True"}, "support can call refund_order with a person's approval."),
        (
            reverse("register:service", args=["shop"]),
            {"config.base_url": f"{NOWHERE}/v2"},
            f"can no longer call {BOTH}.",
        ),
    ]
    before = export_manifest(), Entry.objects.filter(kind="change").count()

    for path, changes, sentence in edits:
        assert sentence in words(admin.preview(path, **changes))
    for row in (Agent.objects.get(name="support"), Grant.objects.get(), Capability.objects.get(name="query_order")):
        assert "support can no longer call query_order" in words(admin.get(url(row, "delete")))
    bulk = {"action": "disable", "_selected_action": list(Capability.objects.values_list("pk", flat=True))}
    assert f"can no longer call {BOTH}" in words(admin.send(page_url(Capability, "changelist"), **bulk))

    assert (export_manifest(), Entry.objects.filter(kind="change").count()) == before
    assert "Saved capability" in admin.preview(tool, description="Only the wording.").text
    admin.submit(tool, state="disabled")
    versions = url(Capability.objects.get(name="refund_order"), "versions")
    assert "support can call refund_order." in words(admin.get(versions, {"from": 3, "to": 2}))


def test_a_confirmation_holds_only_for_what_was_shown(admin, registered):
    add, everyone = page_url(Grant, "add"), cast.grant("*", "write")
    seen = fields_in(admin.preview(add, **everyone).text)[SEEN]
    deletion = admin.open_form(delete := url(Grant.objects.get(), "delete"))

    cast.configure(agents=[{"name": "newcomer"}], capabilities=[cast.query_order(name="new_tool")])

    assert "newcomer, stranger can call refund_order" in words(admin.preview(add, **everyone, **{SEEN: seen}))
    assert "can no longer call new_tool" in words(admin.post(delete, deletion))
    assert Grant.objects.count() == 1


def test_deactivating_a_person_first_shows_whose_calls_stop(page, support):
    cast.configure(end_users=[{"user_id": "u-7", "person": cast.person("li").username}])
    log_in_as_new(page, "ann", "admin")

    page.goto(url(Person.objects.get(username="li")))
    page.get_by_label("Active").uncheck()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("region", name=PREVIEW)).to_contain_text(f"can no longer call {BOTH}, for end user u-7.")
    assert support.call("query_order", cast.ORDER, context={"user_id": "u-7"})["status"] == "success"

    page.get_by_role("button", name="Confirm and save").click()
    expect(page.get_by_text("Saved person li")).to_be_visible()
    assert support.call("query_order", cast.ORDER, context={"user_id": "u-7"}).http == 403


def test_a_rollback_and_a_second_import_are_confirmed_as_they_were_shown(page, registered):
    cast.configure(capabilities=[cast.refund_order(state="disabled")])
    preview = page.get_by_role("region", name=PREVIEW)
    log_in_as_new(page, "ann", "admin")

    page.goto(f"{url(Capability.objects.get(name='refund_order'), 'versions')}?from=2&to=1")
    cast.configure(grants=[cast.grant("stranger", "write")])
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(preview).to_contain_text("stranger, support can call refund_order.")
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(page.get_by_text("Rolled back to version 1")).to_be_visible()

    def bins(method):
        return description({"/bins": {method: {"operationId": "list_bins"}}})

    admin = Visitor("ann", "admin")
    admin.send(place(upload(admin, bins("get"), name="depot")), chosen="0")
    admin.submit(url(Capability.objects.get(name="list_bins")), state="active")
    cast.configure(grants=[cast.grant("stranger", "read", "depot/*")])
    page.goto(place(upload(admin, bins("post"), service="depot")))
    page.get_by_role("button", name="Import ticked").click()
    expect(preview).to_contain_text("stranger can no longer call list_bins.")
    assert Capability.objects.get(name="list_bins").action == "read"
    page.get_by_role("button", name="Import ticked").click()
    expect(page.get_by_text("Imported 1 capability")).to_be_visible()


def test_the_grant_that_keeps_a_tool_closed_is_said_to_be_added(admin, registered):
    cast.configure(grants=[cast.grant("user:u-7", "write")])
    delete = url(Grant.objects.get(subject="user:u-7"), "delete")

    asked, done = words(admin.get(delete)), words(admin.submit(delete))

    assert "This also adds grant allow group:nobody write shop/*" in asked and "for end user u-7" in asked
    assert "Deleted grant allow user:u-7 write shop/*." in done
    assert "Also added grant allow group:nobody write shop/*." in done
    assert "workflow/NAME" in admin.read(page_url(Grant, "add"))
