"""axe-core finds no serious or critical fault on the console's pages, in light or in dark."""

from collections import defaultdict

import pytest
from django.contrib import admin
from django.urls import reverse

from audit.history import followers, verification
from reach_base.pages.display import page_url
from registry.access.people import password_link
from registry.models import Capability, Workflow
from routing.calls.models import Call
from tests.reach_site.console.test_finding import called, searched
from tests.reach_site.console.test_importing import place, upload
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast, flows, schedules, teams, traffic
from tests.support.browser import log_in_as_new
from tests.support.company import on_sqlite
from tests.support.history import tamper
from tests.support.http_service import Answer
from tests.support.mcp import NODE_FOLDER
from tests.support.receivers import SECRET

AXE = NODE_FOLDER / "node_modules/axe-core/axe.min.js"
pytestmark = pytest.mark.skipif(not AXE.exists(), reason="run `npm ci` in tests/support/node, for axe-core")

# A theme changes only colours, so the dark one is checked by the rules about those, without loading the page again.
_FIND_FAULTS = """async () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  // The sidebar is the same everywhere, and much of the work.
  const context = { exclude: location.pathname === "/admin/" ? [] : ["#nav-sidebar"] };
  const faults = [];
  for (const [theme, rules] of [["light", {}], ["dark", { runOnly: ["color-contrast", "link-in-text-block"] }]]) {
    document.documentElement.classList.toggle("dark", theme === "dark");
    for (const transition of document.getAnimations()) transition.cancel();
    const { violations } = await axe.run(context, { ...rules, preload: false, resultTypes: ["violations"] });
    for (const { id, impact, nodes } of violations)
      if (["serious", "critical"].includes(impact))
        for (const { html, any } of nodes)
          faults.push(`${id} (${theme}): ${html.slice(0, 200)} ${any[0]?.message ?? ""}`);
  }
  return faults;
}"""


class Inspector:
    def __init__(self, page):
        self.page, self.pages_by_fault = page, defaultdict(list)
        page.context.add_init_script(path=AXE)

    def inspect(self):
        for fault in self.page.evaluate(_FIND_FAULTS):
            self.pages_by_fault[fault].append(self.page.url.partition("/admin")[2])

    def visit(self, *paths, status=200):
        for path in paths:
            assert self.page.goto(path).status == status, path
            self.inspect()

    def press(self, button):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button, exact=True).first.click()
        self.inspect()

    def report(self):
        return "\n".join(f"{fault}\n    on {paths[0]}" for fault, paths in sorted(self.pages_by_fault.items()))


@pytest.fixture
def held(support, shop, ask):
    """Fills the store so that every list has a row, and gives the id of a call that waits for approval."""
    staff = teams.two_teams(shop.url)
    flows.stock_shop(shop)
    flows.define(flows.step("look"), flows.step("reserve"))
    shop.on("GET", "*", Answer(json={"order": {"id": "A1001", "total": 12}}))
    shop.on("POST", "/pay", Answer(status=500))
    cast.configure(
        capabilities=[cast.query_order(description="Look up an order.", tags=["orders"], examples=["where is A1001"])],
        end_users=[{"user_id": "u-1"}],
        rules=[{"name": "cap", "capability": "ship", "when": "true", "effect": "deny"}],
        channels=[
            {"name": "desk", "type": "webhook", "url": f"{shop.url}/desk", "secret": SECRET, "events": ["alerts"]}
        ],
    )
    schedules.schedule()
    cast.configure(staff.owner, **teams.depot())
    cast.configure(staff.owner, capabilities=[cast.query_order(timeout_ms=900)])
    for name in ("query_order", "flow", "pay", "ship"):
        support.call(name, cast.ORDER, trace_id="ticket", context={"user_id": "u-1"})
    searched("book a flight to the moon")
    searched("look up my order")
    called("query_order")
    waiting = ask()["task_id"]
    traffic.calls(3, "error")
    followers.catch_up()
    tamper("UPDATE audit_entry SET agent = 'other' WHERE kind = 'refusal'")
    verification.verify()
    return waiting


def pages_of_models(request):
    """The page of each kind's newest row, and its form for a new one if that page is not the same form."""
    for model, pages in admin.site._registry.items():
        row = pages.get_queryset(request).order_by("pk").last()
        assert row, f"Give {model.__name__} a row."
        yield url(row)
        if pages.has_add_permission(request) and not pages.has_change_permission(request, row):
            yield page_url(model, "add")


def test_a_fault_is_noticed_in_the_theme_that_has_it(page):
    inspector = Inspector(page)
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/integrity/")
    page.locator(".reach-page").evaluate("""(content) => {
      content.insertAdjacentHTML("beforeend", "<p>Pale</p><p>Black</p><button></button>");
      const [pale, black] = content.querySelectorAll(":scope > p:not([id])");
      [pale.style.color, black.style.color] = ["#ddd", "#000"];
    }""")

    inspector.inspect()

    found = sorted(fault.partition(":")[0] for fault in inspector.pages_by_fault)
    assert found == ["button-name (light)", "color-contrast (dark)", "color-contrast (light)"]


def test_no_page_has_a_serious_fault(page, held, tmp_path):
    with on_sqlite(tmp_path) as company:
        cast.configure(**company.manifest())
    inspector = Inspector(page)
    tool, flow = Capability.objects.get(name="query_order"), Workflow.objects.get(name="flow")
    inspector.visit("/admin/login/", password_link(cast.HOST, cast.person("new", "owner")))

    log_in_as_new(page, "ann", "admin")
    ann = Visitor("ann", "admin")
    inspector.visit(
        *dict.fromkeys(
            link for entry in ann.sidebar() for link in (entry["link"], *(tab.link for tab, _ in entry["tabs"]))
        ),
        *pages_of_models(ann.get("/admin/").wsgi_request),
        *(url(tool, "versions"), url(tool, "delete"), url(flow, "run"), url(Call.objects.get(capability="pay"))),
        *(reverse("tool-home", args=[tool.name]), reverse("agent-page", args=["support"])),
        *(
            f"/admin/approvals/{held}/",
            "/admin/traces/?id=ticket",
            "/admin/health/pause/",
            place(upload(ann, name="yard")),
        ),
        *("/admin/audit/entry/?q=A1001", "/admin/integrity/payload/", "/admin/integrity/erase/"),
        *("/admin/time-zone/", "/admin/two-step/", "/admin/personal-keys/", "/admin/password_change/"),
        "/admin/register/services/company/tables/",
    )
    inspector.visit("/admin/nothing/", status=404)
    inspector.visit("/admin/finding/playground/")
    page.get_by_label("Request").fill("where is order A1001")
    page.get_by_label("Agent").select_option("support")
    inspector.press("Search")
    page.goto("/admin/registry/team/add/")
    inspector.press("Save")

    log_in_as_new(page, "olga", "owner")
    inspector.visit(
        *("/admin/", "/admin/registry/capability/", "/admin/catalogue/ask/query_order/", "/admin/catalogue/requests/"),
        *("/admin/register/new/http/", "/admin/register/credential/", "/admin/register/services/shop/"),
        *("/admin/register/services/shop/credential/", "/admin/register/services/shop/tool/"),
        *("/admin/register/tools/query_order/", reverse("tool-home", args=[tool.name])),
    )
    inspector.visit("/admin/integrity/", status=403)

    assert not inspector.pages_by_fault, inspector.report()
