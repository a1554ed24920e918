"""A tool's way from an import or a draft to an agent's call, as its owner, an admin and a member see it."""

import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from audit.models import Delivery, Entry
from reach_base.pages.display import page_url
from registry.lifecycle import access_requests, authoring
from registry.manifests.files import items_of
from registry.models import AccessRequest, Capability, Grant, Proposal
from tests.reach_site.console.visitor import Visitor, _Inputs, url
from tests.support import cast
from tests.support.api import Api
from tests.support.browser import log_in_as_new, open_page
from tests.support.descriptions import openapi, operation
from tests.support.http_service import Answer, run_http_service
from tests.support.teams import SHOP_URL, depot, refusal, two_teams, waiting

QUEUE, REQUESTS = "/admin/reviews/", "/admin/catalogue/requests/"
TOOLS, PROPOSALS = "/admin/registry/capability/", "/admin/registry/proposal/"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_load_state()


def act_on_all(page, action):
    page.locator("#action-toggle").check()
    page.locator("select[name=action]").select_option(label=action)
    press(page, "Run")
    press(page, action)


def tools(count):
    return [{"name": f"tool_{n:03}", "endpoint_config": {"service": "shop", "path": f"/t{n}"}} for n in range(count)]


def confirmation(visitor, path, action, **data):
    first = re.search(r'name="_selected_action" value="(\d+)"', visitor.read(path.split("?")[0]))[1]
    return visitor.send(path, action=action, index="0", **{"_selected_action": first, "select_across": "1"} | data)


def confirm(visitor, path, shown, **data):
    return visitor.post(path, _Inputs(shown.text).values | {"confirmed": ""} | data, follow=True).text


def test_an_import_is_sent_back_fixed_published_and_granted_and_an_agent_calls_it(page, browser, gateway):
    owner, paths = page, {f"/{name}": {"get": operation(name)} for name in ("bins", "zones")}
    paths["/search"] = {"post": operation("search")}
    two_teams()
    agent = Api(gateway.url, cast.agent_key("stranger"))
    with run_http_service() as server, open_page(browser, gateway.url) as admin:
        server.on("GET", "/bins", Answer(json={"bins": 3}))
        log_in_as_new(owner, "olga", "owner")
        log_in_as_new(admin, "ann", "admin")
        owner.goto("/admin/import/")
        file = {"name": "depot.json", "mimeType": "application/json", "buffer": json.dumps(openapi(paths)).encode()}
        owner.locator("#id_file").set_input_files(file)
        owner.locator("#id_name").fill("depot")
        owner.get_by_label("Base URL").fill(server.url)
        press(owner, "Preview")
        owner.get_by_label("All shown").check()
        press(owner, "Import ticked")
        expect(owner.locator("#result_list").get_by_text("Draft")).to_have_count(4)
        for path in (QUEUE, PROPOSALS):
            admin.goto(path)
            assert "depot" not in admin.content()

        act_on_all(owner, "Accept as reads")
        expect(owner.get_by_text("1 saved, and not yet sent for review: search.")).to_be_visible()
        act_on_all(owner, "Send for review")
        admin.goto(QUEUE)
        expect(admin.get_by_text("the 3 proposals that need it go back too")).to_be_visible()
        admin.get_by_label("Service depot").check()
        admin.get_by_label("Reason").fill("Say what a bin is.")
        press(admin, "Request changes to ticked")
        expect(admin.get_by_text("Changes requested on 4 proposals")).to_be_visible()

        owner.goto("/admin/")
        owner.get_by_role("link", name="Changes are requested on 4 proposals").click()
        owner.get_by_role("link", name="capability bins").click()
        owner.get_by_role("link", name="Edit and test").click()
        expect(owner.get_by_text("Say what a bin is.").first).to_be_visible()
        owner.locator("#id_description").fill("Counts the storage bins.")
        press(owner, "Send for review")
        admin.goto(QUEUE)
        expect(admin.get_by_text("Counts the storage bins.")).to_be_visible()
        assert agent.call("bins", {}).http == 404
        admin.get_by_role("group", name="Also grant to").get_by_label("stranger").check()
        press(admin, "Publish the 2 that have no warning")

        assert agent.finished(agent.call("bins", {}))["result"] == {"bins": 3}
        owner.goto(f"{TOOLS}?q=bins")
        expect(owner.locator("#result_list")).to_contain_text("Live")


def test_a_member_asks_for_access_and_reads_each_answer(page, browser, gateway):
    member = page
    two_teams()
    with open_page(browser, gateway.url) as admin:
        log_in_as_new(member, "sam")
        log_in_as_new(admin, "ann", "admin")
        for tool in ("query_order", "refund_order"):
            member.goto("/admin/catalogue/")
            member.get_by_role("link", name=f"Ask for access to {tool}").click()
            assert "stranger" not in member.content()
            member.get_by_label("Agent").fill("Stranger")
            member.get_by_label("What it is for").fill("Our <b>returns</b> desk.")
            press(member, "Send request")

        admin.goto("/admin/")
        admin.get_by_role("link", name="2 requests for access are waiting").click()
        reading, paying = (admin.get_by_role("form", name=name) for name in ("query_order", "refund_order"))
        expect(reading).to_contain_text("Our <b>returns</b> desk.")
        reading.get_by_role("button", name="Grant").click()
        expect(admin.get_by_text("Granted query_order to stranger.")).to_be_visible()
        paying.get_by_role("button", name="Decline").click()
        expect(admin.get_by_text("Say why")).to_be_visible()
        paying.get_by_label("Why not").fill("Refunds stay with support.")
        paying.get_by_role("button", name="Decline").click()
        expect(admin.get_by_text("Nothing is waiting")).to_be_visible()

    member.goto(REQUESTS)
    for text in ("Granted", "Declined", "Refunds stay with support."):
        expect(member.get_by_text(text, exact=True)).to_be_visible()
    assert list(Grant.objects.filter(subject="stranger").values_list("resource", flat=True)) == ["shop/query_order"]
    assert Entry.objects.filter(subject__startswith="access request for").count() == 4


def test_a_private_tool_cannot_be_asked_for_or_told_from_none(staff):
    cast.configure(capabilities=[cast.query_order(visibility="team"), cast.refund_order(state="draft")])
    member = Visitor("sam")

    for name in ("query_order", "refund_order", "no_such_tool"):
        path = f"/admin/catalogue/ask/{name}/"
        assert (member.get(path).status_code, member.send(path, agent="a", purpose="b").status_code) == (404, 404)
    assert not AccessRequest.objects.exists()
    assert Visitor("olga", "owner").get("/admin/catalogue/ask/query_order/").status_code == 200


def test_requests_are_announced_once_and_bounded(staff, monkeypatch):
    cast.configure(channels=[{"name": "ops", "type": "slack", "url": f"{SHOP_URL}/hook", "events": ["reviews"]}])
    monkeypatch.setattr(access_requests, "MAX_PENDING", 2)
    monkeypatch.setattr(access_requests, "MAX_A_DAY", 3)
    sam = cast.person("sam")

    def ask(agent, purpose="Returns."):
        return access_requests.ask_for_access(sam, "query_order", agent, purpose)

    first, again, second = ask("a"), ask("a"), ask("b")
    assert (first, Delivery.objects.filter(event="review.requested").count()) == (again, 2)
    assert "2 requests in review" in refusal(ask, "c")
    assert "at most 1000" in refusal(ask, "a", "x" * 1001)
    access_requests.withdraw_request(sam, first.pk)
    access_requests.withdraw_request(sam, second.pk)
    ask("c")
    assert "within a day" in refusal(ask, "d")


def test_only_an_admin_decides_a_request_and_only_on_the_tool_as_it_was_shown(staff):
    asked = access_requests.ask_for_access(cast.person("sam"), "query_order", "stranger", "Returns.")
    granting = {"access_request": asked.pk, "version": 1, "agent": "stranger", "grant": ""}
    publisher, admin = Visitor("petra", "owner"), Visitor("ann", "admin")

    assert "Returns." not in publisher.read(QUEUE) + publisher.read(REQUESTS)
    assert publisher.send(QUEUE, **granting).status_code == 403
    assert "no longer in review" in publisher.send(REQUESTS, withdraw=asked.pk).text
    cast.configure(
        capabilities=[cast.query_order(action="write")],
        grants=[cast.grant("stranger", action="*", resource="shop/*", effect="deny")],
    )
    assert "has changed since you opened" in admin.send(QUEUE, **granting).text
    assert not Grant.objects.filter(subject="stranger", effect="allow").exists()
    assert "Agent stranger still cannot call query_order: denied" in admin.send(QUEUE, **granting | {"version": 2}).text


def test_an_admin_edits_all_that_match_and_not_what_came_to_match_since(staff):
    cast.configure(capabilities=[each | {"state": "draft"} for each in tools(53)])
    admin, path = Visitor("ann", "admin"), f"{TOOLS}?state__exact=draft"
    shown = confirmation(admin, path, "activate")
    assert "53 selected" in shown.text
    cast.configure(capabilities=[cast.refund_order(state="draft")])

    assert "The list has changed" in confirm(admin, path, shown)
    assert not Capability.objects.filter(name__startswith="tool", state="active").exists()

    path += "&q=tool_"
    assert "Changed 53 tools" in confirm(admin, path, confirmation(admin, path, "activate"))
    assert [row.name for row in Capability.objects.filter(state="draft")] == ["refund_order"]


def test_an_owners_bulk_edit_of_live_tools_is_reviewed_and_cannot_waive_approval(staff):
    owner = Visitor("olga", "owner")
    shown = confirmation(owner, TOOLS, "set_approval")

    assert "Select a valid choice" in confirm(owner, TOOLS, shown, value="False")
    assert "2 in review" in confirm(owner, TOOLS, shown, value="True")

    assert [each.document["requires_approval"] for each in waiting()] == [True, True]
    assert not Capability.objects.filter(requires_approval=True).exists()
    Visitor("audrey", "auditor").send(TOOLS, action="disable", confirmed="", _selected_action=waiting()[0].row_id)
    assert not Capability.objects.filter(state="disabled").exists()


def test_a_paste_and_a_saved_form_stay_out_of_the_queue(staff):
    owner, admin = Visitor("olga", "owner"), Visitor("ann", "admin")

    owner.submit("/admin/register/", name="peek", command="curl https://depot.example/bins -H 'X-API-Key: k-123456789'")
    owner.submit(url(Capability.objects.get(name="query_order")), retries="9", as_draft="")

    assert set(Proposal.objects.values_list("status", flat=True)) == {"draft"} and Proposal.objects.count() == 4
    assert "Nothing is waiting" in admin.read(QUEUE)
    assert all(admin.get(url(each)).status_code == 404 for each in Proposal.objects.all())
    assert "Sent for review" in owner.send(url(Proposal.objects.get(name="peek"), "send")).text
    assert len(waiting()) == 3


def test_the_form_offers_to_send_a_credential_that_was_entered_after_its_service_was_sent(staff):
    cast.configure(staff.owner, services=depot()["services"])
    authoring.save(staff.owner, list(items_of({"credentials": depot()["credentials"]})))

    assert "Send credential depot-key for review" in Visitor("olga", "owner").read(
        "/admin/register/services/depot/tool/"
    )


@pytest.mark.parametrize("person", [("ann", "admin"), ("petra", "owner")])
def test_the_lists_make_as_many_queries_for_many_rows_as_for_few(staff, person):
    visitor, counts = Visitor(*person), []
    for count in (3, 24):
        cast.configure(capabilities=tools(count))
        cast.configure(staff.owner, capabilities=[each | {"retries": 9} for each in tools(count)])
        visitor.read(QUEUE)
        with CaptureQueriesContext(connection) as queries:
            for path in (QUEUE, TOOLS, page_url(Proposal, "changelist")):
                visitor.read(path)
        counts.append(len(queries))

    assert counts[0] == counts[1]
