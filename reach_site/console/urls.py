"""The address of every console page that is not a model's list or form."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.urls import URLPattern, include, path
from django.views.defaults import page_not_found
from django.views.generic import RedirectView

from approvals.views import Hooks
from reach_site.console import health, integrity
from reach_site.console.access.pages import access_check, agent_page
from reach_site.console.api_import.pages import preview_page, source_page
from reach_site.console.catalogue import catalogue
from reach_site.console.downloads import approval_file, console_test_file
from reach_site.console.guided.service_pages import choose_service_page, credential_page, service_page, start_page
from reach_site.console.guided.tables_page import tables_page
from reach_site.console.guided.tool_page import tool_page
from reach_site.console.guided.workspace import keeps_unsaved
from reach_site.console.home import home, unknown_calls
from reach_site.console.navigation import find_page
from reach_site.console.reviews import ask_page, own_requests, review_queue
from reach_site.console.statistics import usage_page
from reach_site.console.submissions import form_token
from reach_site.console.tool_home import tool_home
from reach_site.console.tool_search import examples_page, misses_page, playground
from reach_site.console.traces.page import trace_page
from routing.calls.admin.display import call_outcomes
from routing.search.learning.reports import Outcome


def _page(route: str, view: Callable[..., Any], name: str | None = None, **arguments: Any) -> URLPattern:
    """Serve a view under /admin/, to people who are logged in. The view checks their roles."""
    return path(f"admin/{route}", admin.site.admin_view(view), arguments, name=name)


_GUIDED_FORM = [
    _page("register/", keeps_unsaved(start_page), "start"),
    _page("register/new/<str:adapter>/", keeps_unsaved(service_page), "new-service"),
    _page("register/credential/", keeps_unsaved(choose_service_page), "new-credential"),
    _page("register/services/<str:name>/", keeps_unsaved(service_page), "service"),
    _page("register/services/<str:service>/credential/", keeps_unsaved(credential_page), "credential"),
    _page("register/services/<str:service>/tool/", keeps_unsaved(tool_page), "new-tool"),
    _page("register/services/<str:service>/tables/", keeps_unsaved(tables_page), "tables"),
    _page("register/files/<reference>/", console_test_file, "file"),
    _page("register/tools/<str:name>/", keeps_unsaved(tool_page), "tool"),
]

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    _page("", home),
    _page("approvals/<task_id>/files/<reference>/", approval_file, "approval-file"),
    path("admin/approvals/", include("approvals.urls"), {"hooks": Hooks(call_outcomes, unknown_calls)}),
    path("", include((_GUIDED_FORM, "register"))),
    _page("catalogue/", catalogue, "catalogue"),
    _page("catalogue/ask/<name>/", ask_page, "ask-for-access"),
    _page("catalogue/requests/", own_requests, "access-requests"),
    _page("import/", source_page, "import"),
    _page("import/<uuid:token>/", preview_page, "import-preview"),
    _page("reviews/", review_queue, "reviews"),
    _page("access-check/", access_check, "access-check"),
    _page("registry/agent/named/<name>/", agent_page, "agent-page"),
    _page("registry/capability/named/<name>/", tool_home, "tool-home"),
    _page("traces/", trace_page, "trace"),
    _page("usage/", usage_page, "usage"),
    _page("finding/playground/", playground, "playground"),
    _page("finding/misses/", misses_page, "misses", outcome=Outcome.MISSED),
    _page("finding/outranked/", misses_page, "outranked", outcome=Outcome.OUTRANKED),
    _page("finding/examples/", examples_page, "suggested-examples"),
    _page("health/", health.health_page, "health"),
    _page("health/pause/", health.pause_page, "pause"),
    _page("health/resume/<int:pk>/", health.resume, "resume"),
    _page("integrity/", integrity.integrity, "integrity"),
    _page("integrity/payload/", integrity.payload, "payload"),
    _page("integrity/erase/", integrity.erasure, "erasure"),
    _page("search/", find_page),
    path("admin/form-token/", form_token, name="form-token"),
    # Django's "view on site" looks up any row for anyone logged in, and we have no site to view.
    path("admin/r/<path:exception>", page_not_found),
]
