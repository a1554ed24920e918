import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reach_site.console.catalogue import parameters
from registry.models import Capability, Proposal
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.finding import tool

pytestmark = pytest.mark.usefixtures("teams")
CATALOGUE = "/admin/catalogue/"


def listed(person, **query):
    return re.findall(r"<h2>(?:<a [^>]*>)?(\w+)(?:</a>)?</h2>", person.read(CATALOGUE, **query))


def test_anyone_who_can_log_in_reads_about_tools_but_not_how_they_are_reached():
    tool = cast.refund_order(description="<b>net</b> > 0", examples=["Refund A1"], requires_approval=True)
    hidden = [cast.query_order(name=f"is_{state}", state=state) for state in ("draft", "shadow", "disabled")]
    cast.configure(capabilities=[tool, *hidden])
    sam = Visitor("sam")
    assert listed(sam) == ["open_vault", "query_order", "refund_order", "shop_or_vault"]
    page = sam.read(CATALOGUE, q="refund")
    for text in ("&lt;b&gt;net", "Refund A1", "Owned by care", "Every call needs approval", "<code>amount</code>"):
        assert text in page
    assert [text for text in ("127.0.0.1", "/refunds", "/orders", "vault-key") if text in sam.read(CATALOGUE)] == []
    assert Visitor().get(CATALOGUE).url.startswith("/admin/login/")


def test_it_says_when_a_rule_may_ask_for_approval():
    cast.configure(rules=[{"name": "big", "capability": "refund_*", "when": "params.amount > 77", "effect": "approve"}])
    sam = Visitor("sam")
    page = sam.read(CATALOGUE, q="refund")
    assert "Some calls may need approval" in page and "params.amount" not in page
    assert "Needs no approval" in sam.read(CATALOGUE, q="query_order")


@pytest.mark.parametrize(
    ("person", "sees"),
    [(["olga"], True), (["ann", "admin"], True), (["al", "auditor"], True), (["sam", "owner", "approver"], False)],
)
def test_a_teams_own_tool_is_listed_for_its_members_admins_and_auditors(person, sees):
    cast.configure(capabilities=[cast.refund_order(visibility="team", tags=["hush"])])
    visitor = Visitor(*person)
    assert ("hush" in visitor.read(CATALOGUE)) == sees
    assert listed(visitor, q="refund") == listed(visitor, tag="hush") == (["refund_order"] if sees else [])


def test_an_owners_change_of_visibility_waits_for_review(owner):
    row = Capability.objects.get(name="refund_order")
    owner.submit(url(row), visibility="team")
    assert Proposal.objects.get().document["visibility"] == "team"
    assert "refund_order" in listed(Visitor("sam"))


def test_words_and_a_tag_narrow_the_list():
    cast.configure(capabilities=[cast.refund_order(tags=["退款", "money"]), cast.query_order(tags=["money-in"])])
    sam = Visitor("sam")
    assert listed(sam, tag="money") == listed(sam, q="退款") == listed(sam, q="BACK pay") == ["refund_order"]
    assert listed(sam, q="status", tag="money") == listed(sam, q="%") == listed(sam, q="127.0.0.1") == []
    assert "up to 200 characters" in sam.read(CATALOGUE, q="a " * 2000, page="x")


def test_a_member_finds_tools_in_their_own_words(page):
    cast.configure(
        capabilities=[
            tool("create_ticket", "Open a support ticket for a customer.", method="POST"),
            tool("stock_level", "How many of an item are in stock."),
            tool("secret_ticket", "Open a support ticket to check stock.", visibility="team"),
        ]
    )
    log_in_as_new(page, "sam")
    page.goto(CATALOGUE)
    for words, first in {
        "I need to open a support ticket": "create_ticket",
        "tickets": "create_ticket",
        "check stock": "stock_level",
        "tock_lev": "stock_level",
    }.items():
        page.get_by_label("What you need").fill(words)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        names = page.locator("article h2").all_inner_texts()
        assert names[0] == first and "secret_ticket" not in names


def test_the_catalogue_follows_a_change_of_team_at_once():
    cast.configure(capabilities=[cast.refund_order(visibility="team")])
    olga = Visitor("olga")
    assert listed(olga, q="refund") == ["refund_order"]
    cast.configure(teams=[{"name": "care", "members": []}])
    assert listed(olga, q="refund") == []


def test_a_full_page_takes_no_more_queries_than_a_short_one():
    sam = Visitor("sam")
    listed(sam)
    with CaptureQueriesContext(connection) as few:
        listed(sam)
    count = len(few)
    cast.configure(capabilities=[cast.query_order(name=f"tool_{number:02}") for number in range(20)])
    listed(sam)
    with CaptureQueriesContext(connection) as many:
        assert len(listed(sam)) == 20
    assert len(many) <= count
    assert listed(sam, page=2) == ["tool_16", "tool_17", "tool_18", "tool_19"]


def test_nested_and_recursive_parameters_are_laid_out_as_rows():
    dept = {"type": "object", "properties": {"parent": {"anyOf": [{"$ref": "#/$defs/Dept"}, {"type": "null"}]}}}
    line = {"type": "object", "required": ["sku"], "properties": {"sku": {"type": "string", "enum": ["a", "b"]}}}
    properties = {"lines": {"type": "array", "items": line}, "dept": {"$ref": "#/$defs/Dept"}, "free": True}
    rows = parameters({"type": "object", "properties": properties, "$defs": {"Dept": dept}})
    assert [(row.path, row.type, row.required, row.limits) for row in rows] == [
        ("lines", "list, each group of fields", False, []),
        ("lines[].sku", "text", True, ["One of: a, b"]),
        *((path, "group of fields", False, []) for path in ("dept", "dept.parent", "dept.parent.parent")),
        ("free", "any", False, []),
    ]
