"""Opening a database to queries by ticking its tables and columns."""

import pytest
from playwright.sync_api import expect

from registry.lifecycle.review import reviews_of
from registry.models import Capability, Proposal
from tests.reach_site.console.test_guided_form import START, tool_url
from tests.reach_site.console.test_registering import press
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support import company as companies
from tests.support.browser import log_in_as_new
from tests.support.teams import publish_now, waiting

PAGE = f"{START}services/company/tables/"


@pytest.fixture
def company(staff, tmp_path):
    with companies.on_sqlite(tmp_path) as made:
        cast.configure(**made.manifest(team="care", publishers=["olga"]))
        yield made


def opened():
    tools = Capability.objects.filter(routes__service__name="company", state="active")
    return {each.name: each.routes.get().endpoint["tables"] for each in tools}


def test_an_owner_ticks_columns_and_a_reviewer_is_shown_them(page, company, staff):
    log_in_as_new(page, "olga", "owner")
    page.goto(f"{START}services/company/tool/")
    page.get_by_role("link", name="choose tables and columns").click()
    press(page, "Send for review")
    expect(page.get_by_text("Tick at least one column.")).to_be_visible()
    people, orders = (page.get_by_role("group", name=name, exact=True) for name in ("staff", "orders"))
    people.get_by_label("staff", exact=True).check()
    people.get_by_label("added later").check()
    people.get_by_label("salary").uncheck()
    people.get_by_label("ssn").uncheck()
    orders.get_by_label("orders", exact=True).check()
    orders.get_by_label("added later").check()
    page.get_by_label("Filter").fill("bonus")
    expect(people).to_be_hidden()
    press(page, "Send for review")

    page.locator("#parameters [name$=-value]").first.fill("SELECT name FROM staff WHERE id = 3")
    press(page, "Run the test")
    expect(page.locator("#outcome")).to_contain_text("陈")
    page.goto("/admin/reviews/")
    shown = "orders (every column, also those added later); staff (id, name, dept, boss_id, hired)"
    expect(page.get_by_text(f"It opens these to queries that agents write: {shown}.")).to_be_visible()
    assert "Someone else must publish this" in reviews_of(waiting("query_company"))[0].refusal(staff.owner)
    publish_now(staff.admin)
    tables = {"orders": "*", "staff": companies.TABLES["staff"]}
    assert opened() == {"describe_company": tables, "query_company": tables}

    page.goto(tool_url("query_company"))
    page.get_by_role("link", name="Choose tables and columns").click()
    people.get_by_label("salary").check()
    orders.get_by_label("orders", exact=True).uncheck()
    press(page, "Send for review")
    [review] = reviews_of(waiting("query_company"))
    assert [each.text for each in review.concerns] == ["It opens these to queries that agents write: staff (salary)."]
    publish_now(staff.admin)
    tables = {"staff": ["id", "name", "salary", "dept", "boss_id", "hired"]}
    assert opened() == {"describe_company": tables, "query_company": tables}


def test_only_an_admin_publishes_queries_that_would_pass_by_another_tools_mask(company, staff):
    route = {"service": "company", "statement": "SELECT name, salary FROM staff"}
    cast.configure(capabilities=[{"name": "pay", "action": "read", "mask": ["salary"], "endpoint_config": route}])

    Visitor("olga", "owner").submit(PAGE, do="publish", tables='{"staff": ["salary"]}')

    [review] = reviews_of(waiting("query_company"))
    assert review.refusal(staff.publisher) == "Only an admin may publish this."
    assert "pay has: masks." in [each.for_admins for each in review.concerns]


def test_the_page_is_for_the_services_own_people_and_takes_only_what_the_database_has(company):
    ann = Visitor("ann", "admin")

    assert Visitor("otto", "owner").get(PAGE).status_code == 404
    assert ann.get(f"{START}services/shop/tables/").status_code == 404
    assert ann.get(PAGE, {"name": "query_order"}).status_code == 404
    assert ann.submit("/admin/import/", service="company").redirect_chain[0][0] == PAGE
    for ticks in ('{"staff": ["nope"]}', '{"nope": "*"}', '{"staff": null}', "[", "[1]"):
        assert ann.submit(PAGE, do="publish", tables=ticks).context_data["form"].errors
    assert ann.submit(PAGE, tables='{"staff": "*"}', query="query_order").context_data["form"].errors["query"]
    assert not (opened() or Proposal.objects.exists())

    ann.submit(PAGE, do="publish", tables='{"staff": ["name"]}')
    assert opened() == {name: {"staff": ["name"]} for name in ("describe_company", "query_company")}
