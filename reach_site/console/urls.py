from django.contrib import admin
from django.urls import include, path
from django.views.defaults import page_not_found
from django.views.generic import RedirectView

from approvals.views import Hooks
from reach_site.console.access_check import access_check
from reach_site.console.agents.views import agent_page
from reach_site.console.catalogue.views import catalogue
from reach_site.console.endings import call_endings
from reach_site.console.guards import find_page
from reach_site.console.home import home, unknown_calls
from reach_site.console.passwords import set_password
from reach_site.console.reviews.access import ask_page, own_requests
from reach_site.console.reviews.views import review_queue
from reach_site.console.tool_home.views import tool_home
from reach_site.console.traces.views import trace_page
from reach_site.console.usage import usage_page

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", admin.site.admin_view(home)),
    path("admin/", include("reach_site.accounts.urls")),
    path("admin/approvals/", include("approvals.urls"), {"hooks": Hooks(call_endings, unknown_calls)}),
    path("admin/catalogue/", admin.site.admin_view(catalogue), name="catalogue"),
    path("admin/catalogue/ask/<name>/", admin.site.admin_view(ask_page), name="ask-for-access"),
    path("admin/catalogue/requests/", admin.site.admin_view(own_requests), name="access-requests"),
    path("admin/import/", include("reach_site.console.importing.views")),
    path("admin/reviews/", admin.site.admin_view(review_queue), name="reviews"),
    path("admin/access-check/", admin.site.admin_view(access_check), name="access-check"),
    path("admin/registry/agent/named/<name>/", admin.site.admin_view(agent_page), name="agent-page"),
    path("admin/registry/capability/named/<name>/", admin.site.admin_view(tool_home), name="tool-home"),
    path("admin/traces/", admin.site.admin_view(trace_page), name="trace"),
    path("admin/usage/", admin.site.admin_view(usage_page), name="usage"),
    path("admin/finding/", include("reach_site.console.finding.urls")),
    path("admin/health/", include("reach_site.console.health")),
    path("admin/register/", include("reach_site.console.guided.urls")),
    path("admin/integrity/", include("reach_site.console.integrity")),
    path("admin/set-password/<uidb64>/<token>/", set_password, name="set-password"),
    path("admin/search/", admin.site.admin_view(find_page)),
    # Django's "view on site" looks up any row for anyone logged in, and we have no site to view.
    path("admin/r/<path:exception>", page_not_found),
]
