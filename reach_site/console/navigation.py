"""The sidebar and the tabs of its entries, which offer each person only what they can open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from approvals.queue import awaiting_vote_of
from approvals.views import may_decide
from audit.models import Alert, Delivery, Entry
from reach_base.pages.display import page_url
from reach_site.console.api_import.pages import may_import
from reach_site.console.guided.workspace import may_register
from reach_site.console.health import may_see_health
from reach_site.console.reviews import count_to_review, may_review
from reach_site.console.statistics import may_see_usage
from registry import models
from registry.admin.base import person_of
from registry.roles import Role, roles_of, sees_everything
from routing.calls.admin.display import tabs as call_tabs
from routing.search.learning.examples import open_suggestions
from routing.workflows.models import Run
from routing.workflows.schedules.models import Schedule


@dataclass(frozen=True)
class Tab:
    title: str
    link: str
    count: int = 0
    # The addresses of its pages that are not under its link.
    also: tuple[str, ...] = ()


# An entry's tabs, with False in place of each that the person may not open.
Offered = list[Tab | bool]


def may_open(request: HttpRequest, model: type[Model]) -> bool:
    return admin.site.get_model_admin(model).has_view_permission(request)


def page_title(model: type[Model]) -> str:
    return capfirst(str(model._meta.verbose_name_plural))


def is_only_approver(request: HttpRequest) -> bool:
    """Whether the person has no other role, which makes the approval queue their home page."""
    return roles_of(request.user) == {Role.APPROVER}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    """Return the sidebar in the form that unfold takes. `admin/base.html` shows the active entry's tabs."""
    entries = [
        (title, icon, [tab for tab in offered if isinstance(tab, Tab)]) for title, icon, offered in _entries(request)
    ]
    current = _current(request.path, [tab for _title, _icon, tabs in entries for tab in tabs])
    items = [
        {
            "title": title,
            "icon": icon,
            "link": tabs[0].link,
            "badge": sum(tab.count for tab in tabs),
            "active": current in tabs,
            "tabs": [(tab, tab == current) for tab in tabs],
        }
        for title, icon, tabs in entries
        if tabs
    ]
    return [{"items": items}]


def _current(path: str, tabs: list[Tab]) -> Tab | None:
    """Return the tab with the longest address that the path starts with. Home matches only itself."""
    home = reverse("admin:index")
    places = {place: tab for tab in tabs for place in (tab.link, *tab.also)}
    above = [place for place in places if path == place or (place != home and path.startswith(place))]
    return places[max(above, key=len)] if above else None


def _entries(request: HttpRequest) -> Iterator[tuple[str, str, Offered]]:
    """Yield each sidebar entry's title, Material Symbols icon and tabs."""

    def page(title: str, name: str, offered: bool = True) -> Tab | bool:
        return offered and Tab(title, reverse(name))

    def lists(*listed: type[Model]) -> Offered:
        return [may_open(request, model) and Tab(page_title(model), page_url(model, "changelist")) for model in listed]

    sees_all = sees_everything(request.user)
    yield _("Home"), "home", [page(_("Home"), "admin:index", not is_only_approver(request))]
    yield _("Approvals"), "how_to_reg", [may_decide(request) and _approvals(request)]
    yield _("Calls"), "swap_horiz", [Tab(title, link) for title, link in call_tabs(request)]
    yield _("Health"), "monitor_heart", [page(_("Status"), "health", may_see_health(request)), *lists(Alert)]
    history = [
        may_open(request, Entry) and Tab(_("Search"), page_url(Entry, "changelist"), also=(reverse("trace"),)),
        page(_("Usage"), "usage", may_see_usage(request)),
        page(_("Integrity"), "integrity", sees_all),
    ]
    yield _("History"), "history", history
    yield _("Catalogue"), "menu_book", [page(_("Catalogue"), "catalogue"), page(_("My requests"), "access-requests")]
    tools = [
        *lists(models.Capability, models.Service, models.Credential),
        page(_("Import"), "import", may_import(request)),
        may_review(request) and Tab(_("Reviews"), reverse("reviews"), sum(count_to_review(request))),
        *lists(models.Proposal),
    ]
    yield _("Tools"), "build", tools
    finding = [
        page(_("Playground"), "playground", may_see_usage(request)),
        page(_("Found nothing"), "misses", may_see_usage(request)),
        page(_("Wrong tool first"), "outranked", may_see_usage(request)),
        may_register(request)
        and Tab(_("Examples"), reverse("suggested-examples"), open_suggestions(person_of(request)).count()),
    ]
    yield _("Tool search"), "manage_search", finding
    yield _("Workflows"), "account_tree", lists(models.Workflow, Run, Schedule)
    access = lists(models.Agent, models.Grant, models.Rule, models.EndUser, models.Key)
    yield _("Access"), "verified_user", [*access, page(_("Check access"), "access-check", sees_all)]
    yield _("Settings"), "settings", lists(models.Person, models.Team, models.Channel, Delivery)
    yield _("Register a tool"), "add_circle", [page(_("Register a tool"), "register:start", may_register(request))]


def _approvals(request: HttpRequest) -> Tab:
    link = reverse("approvals:queue")
    # The approval pages change without reloading, so there the count would go stale.
    count = 0 if request.path.startswith(link) else awaiting_vote_of(person_of(request)).count()
    return Tab(_("Approvals"), link, count)


def find_page(request: HttpRequest) -> HttpResponse:
    """Run unfold's quick search without a page number. It fails on a bad one, and our few results need none."""
    query = request.GET.copy()
    query.pop("page", None)
    request.GET = query  # type: ignore[assignment]
    return admin.site.search(request)  # type: ignore[attr-defined]
