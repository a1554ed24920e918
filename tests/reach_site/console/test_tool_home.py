"""A tool's home page: what it says at each stage of the tool's life, and to whom."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from audit.history import entries, followers
from audit.models import Entry
from reach_base.pages.display import tool_url
from registry.lifecycle import authoring
from registry.manifests.files import items_of
from registry.roles import Author
from tests.reach_site.console.conftest import NOWHERE
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.finding import called, searched, tool

pytestmark = pytest.mark.usefixtures("teams")
REFUND = "/admin/registry/capability/named/refund_order/"


def propose(step, *tools):
    return step(Author.of(cast.person("olga", "owner")), list(items_of({"capabilities": list(tools)})))


def callers(visitor, name="refund_order"):
    shown = visitor.get(tool_url(name)).context_data["callers"]
    return [(strip_tags(each["who"]), strip_tags(each["badge"]).strip()) for each in shown]


def test_a_tool_has_the_same_home_from_draft_to_disabled(page):
    def state(name, *roles):
        log_in_as_new(page, name, *roles)
        page.goto(tool_url("book_room"))
        return page.text_content("#state")

    room = tool("book_room", "Reserve a meeting room.")
    propose(authoring.save_draft, room)
    assert Visitor("ann", "admin").get(tool_url("book_room")).status_code == 404
    log_in_as_new(page, "olga", "owner")
    page.get_by_role("link", name="1 draft has not been sent for review").click()
    assert "Only your team sees it" in page.text_content("#state")
    assert "until it is published and granted" in page.text_content("#callers")
    page.get_by_role("link", name="Send for review").click()
    page.get_by_role("button", name="Send for review").click()
    page.get_by_role("link", name="Overview").click()
    assert "In review" in page.text_content("#state")

    state("ann", "admin")
    page.get_by_role("link", name="Review", exact=True).click()
    page.get_by_role("checkbox", name="book_room").check()
    page.locator("[name=reason]").fill("Say which building.")
    page.get_by_role("button", name="Request changes").click()
    assert "ann requested changes: “Say which building.”" in state("olga", "owner")

    propose(authoring.send_for_review, room)
    state("ann", "admin")
    page.get_by_role("link", name="Review", exact=True).click()
    assert page.get_by_role("link", name="Overview of book_room").get_attribute("href") == tool_url("book_room")
    page.get_by_role("checkbox", name="book_room").check()
    page.get_by_role("button", name="Publish").first.click()
    assert "Live" in state("olga", "owner")
    assert "support" in page.text_content("#callers") and "Version 1" in page.text_content("#versions")

    cast.configure(capabilities=[room | {"state": "disabled"}])
    page.goto("/admin/registry/capability/")
    page.get_by_role("link", name="book_room").click()
    assert "its calls are refused until it is activated" in page.text_content("#state")
    assert "Denied" in page.text_content("#callers")


def test_an_admin_stops_it_from_its_home_and_its_owner_sees_why(page, owner):
    log_in_as_new(page, "ann", "admin")
    page.goto(REFUND)
    page.get_by_role("link", name="Stop service shop").click()
    page.get_by_label("Reason").fill("Refunds are doubled.")
    page.locator("#content form [type=submit]").last.click()
    page.get_by_role("link", name="Resume").wait_for()
    assert page.url.endswith(REFUND) and "Stopped" in page.text_content("#state")
    assert callers(owner) == [("support", "Stopped")]
    seen = owner.read(REFUND)
    assert "Refunds are doubled. An admin can resume it." in seen and "Stop service" not in seen


def test_who_may_call_it_is_the_gates_answer_and_owners_get_no_user_ids_or_conditions(admin, owner):
    cast.configure(
        agents=[{"name": "desk", "requires_user": True}, {"name": "retired", "enabled": False}],
        grants=[cast.grant("desk"), cast.grant("retired")],
        rules=[{"name": "big", "capability": "refund_*", "when": "params.amount > 7717", "effect": "approve"}],
    )
    assert callers(admin) == [("desk, for every end user", "Allowed"), ("retired", "Denied"), ("support", "Allowed")]
    cast.configure(
        grants=[cast.grant("user:li.wei", resource="shop/refund_order")],
        capabilities=[cast.refund_order(requires_approval=True)],
    )
    assert callers(admin)[0] == ("desk, for end user li.wei", "Needs approval")
    assert callers(owner)[0] == ("desk, for 1 end user", "Needs approval")
    assert "7717" in admin.read(REFUND)
    assert [word for word in ("7717", "li.wei", "stranger") if word in owner.read(REFUND)] == []
    assert callers(admin, "open_vault") == []


def test_a_tool_with_a_fallback_or_a_second_route_has_its_callers(admin):
    cast.configure(
        capabilities=[cast.query_order(fallback={"capability": "open_vault"})],
        grants=[cast.grant("stranger", resource="vault/*")],
    )
    assert callers(admin, "query_order") == [("support", "Allowed")]
    assert callers(admin, "shop_or_vault") == [("stranger", "Allowed"), ("support", "Allowed")]


def test_it_lists_its_calls_errors_and_requests(page):
    searched("pay the <b>money</b> back")
    called("refund_order", service="shop")
    searched("status of one order, to pay")
    called("refund_order", service="shop")
    error = {"error": {"message": "The shop is closed."}}
    called("refund_order", service="shop", status="failed", code="service_error", summary=error)
    called("refund_order", service="vault", status="failed", code="of_another_team")
    called("query_order", service="shop", status="failed", code="of_another_tool", user="u-2")
    log_in_as_new(page, "olga", "owner")
    page.get_by_role("link", name="refund_order").click()
    assert (page.locator("#calls article").count(), page.locator("#errors article").count()) == (3, 1)
    assert "The shop is closed." in page.inner_text("#errors") and "of_another" not in page.content()
    found, outranked = page.locator(".tool-requests").all_inner_texts()
    assert "pay the <b>money</b> back" in found and "query_order came first" in outranked
    page.get_by_role("button", name="Try it: status of one order").click()
    page.get_by_text("Where refund_order comes").wait_for()


def test_its_calls_stay_listed_when_it_moves_to_another_of_the_teams_services(owner):
    called("refund_order", service="shop", code="before_the_move")
    cast.configure(
        services=[cast.http_service("till", NOWHERE, team="care")],
        capabilities=[cast.refund_order(endpoint_config={"service": "till", "method": "POST", "path": "/refunds"})],
    )
    assert "before_the_move" in owner.read(REFUND)


def test_an_altered_call_is_marked(admin):
    called("refund_order", service="shop")
    assert "altered" not in admin.read(REFUND)
    Entry.objects.filter(kind="call").update(agent="someone")
    assert "altered" in admin.read(REFUND)


def test_an_owner_keeps_the_calls_of_a_tool_that_moved_between_their_services(owner):
    for service in ("shop", "vault"):
        called("refund_order", service=service)
    moved = cast.refund_order(endpoint_config={"service": "till", "method": "POST", "path": "/refunds"})
    cast.configure(services=[cast.http_service("till", NOWHERE, team="care")], capabilities=[moved])

    assert [row["entry"].service for row in owner.get(REFUND).context_data["calls"]["rows"]] == ["shop"]


def test_each_role_gets_only_what_it_may(owner):
    cast.configure(capabilities=[cast.refund_order(visibility="team")])
    for visitor in (Visitor("sam"), Visitor("app", "approver"), Visitor("otto", "owner")):
        assert [visitor.get(tool_url(name)).status_code for name in ("refund_order", "no_such")] == [404, 404]
        assert visitor.get(tool_url("query_order")).url == "/admin/catalogue/?q=query_order"
    assert owner.get(tool_url("shop_or_vault")).status_code == 302
    seen = Visitor("aud", "auditor").read(REFUND)
    assert "Check a call" in seen
    assert [each for each in ("Edit and test", "Stop service", "Grant it") if each in seen] == []


def test_a_workflow_has_a_home_too(admin):
    steps = [{"id": "look", "capability": "query_order", "params": {"order_id": "A1"}}]
    cast.configure(
        workflows=[{"name": "look_up", "description": "Look an order up.", "steps": steps}],
        grants=[cast.grant(resource="workflow/look_up"), cast.grant("stranger", resource="workflow/look_up")],
    )
    assert callers(admin, "look_up") == [("stranger", "Denied"), ("support", "Allowed")]
    assert "Stop service shop" in admin.read(tool_url("look_up"))


def test_more_tools_and_history_take_no_more_queries(owner):
    def grow(numbers):
        cast.configure(capabilities=[cast.query_order(name=f"tool_{number}") for number in numbers])
        for number in numbers:
            searched(f"pay money back {number}")
            entries.record(Entry.Kind.CALL, capability="refund_order", service="shop", status="failed")
            called("refund_order", service="shop")
        followers.catch_up()
        owner.read(REFUND)
        with CaptureQueriesContext(connection) as queries:
            owner.read(REFUND)
        return len(queries)

    assert grow(range(10)) >= grow(range(10, 25))
