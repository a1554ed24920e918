import pytest

from registry.models import Capability
from tests.reach_site.console.visitor import Visitor, url

pytestmark = pytest.mark.usefixtures("teams")
WORK = ["Calls", "Health", "History", "Catalogue", "Tools", "Tool search"]


@pytest.mark.parametrize(
    ("roles", "titles"),
    [
        (["admin"], ["Home", "Approvals", *WORK, "Workflows", "Access", "Settings", "Register a tool"]),
        (["auditor"], ["Home", *WORK, "Workflows", "Access", "Settings"]),
        (["owner"], ["Home", *WORK, "Register a tool"]),
        (["approver"], ["Approvals", "Calls", "Catalogue"]),
        ([], ["Home", "Catalogue"]),
    ],
)
def test_every_page_on_offer_opens_with_its_entry_and_tab_marked(roles, titles):
    person = Visitor("olga", *roles)
    entries = person.sidebar()
    assert [entry["title"] for entry in entries] == titles
    for entry in entries:
        for tab, _current in entry["tabs"]:
            page = person.get(tab.link)
            assert page.status_code == 200, tab
            shown = page.context_data["sidebar_navigation"][0]["items"]
            assert [each["title"] for each in shown if each["active"]] == [entry["title"]]
            assert (f'href="{tab.link}" aria-current="page"' in page.text) == (len(entry["tabs"]) > 1), tab


def test_inner_pages_belong_to_their_entry(admin):
    inner = {url(Capability.objects.first()): "Tools", "/admin/traces/": "History", "/admin/health/pause/": "Health"}
    for path, title in inner.items():
        assert [entry["title"] for entry in admin.sidebar(path) if entry["active"]] == [title]


def test_waiting_reviews_are_counted_on_the_entry_and_the_tab(admin, owner):
    row = Capability.objects.get(name="refund_order")
    owner.submit(url(row), timeout_ms=5)
    assert {entry["title"]: entry["badge"] for entry in admin.sidebar() if entry["badge"]} == {"Tools": 1}
    assert 'Reviews <span class="reach-tab-count">1<' in admin.read(url(row))
