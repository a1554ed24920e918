"""The routes of the REST API. The server resolves them itself, without the console's middleware."""

from typing import Any

from django.conf import settings
from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from routing.api.rest import admin, approvals, calls, files, history, monitoring, tokens, tools


class DocsView(SpectacularSwaggerSplitView):
    """Swagger UI. The split view serves its script apart from the page, so the page can forbid inline script."""

    url = "/v1/openapi.json"

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return super().default_response_headers | settings.REACH_DOCS_HEADERS


urlpatterns = [
    path("v1/call", calls.CallView.as_view()),
    path("v1/plans", calls.PlansView.as_view()),
    path("v1/tasks/<str:task_id>", calls.TaskView.as_view()),
    path("v1/tasks/<str:task_id>/result", calls.ResultView.as_view()),
    path("v1/tasks/<str:task_id>/cancel", calls.CancelView.as_view()),
    path("v1/tasks/<str:task_id>/resolution", calls.ResolutionView.as_view()),
    path("v1/files", files.FilesView.as_view()),
    path("v1/files/<str:id>", files.FileView.as_view()),
    path("v1/tools", tools.ToolsView.as_view()),
    path("v1/route", tools.RouteView.as_view()),
    path("v1/ask", tools.AskView.as_view()),
    path("v1/tokens", tokens.TokensView.as_view()),
    path("v1/approvals", approvals.ApprovalsView.as_view()),
    path("v1/approvals/<str:task_id>/decision", approvals.DecisionView.as_view()),
    path("v1/approvals/<str:task_id>/files/<str:id>", files.ApprovalFileView.as_view()),
    path("v1/admin/apply", admin.ApplyView.as_view()),
    path("v1/admin/snapshot", admin.SnapshotView.as_view()),
    *admin.listing_routes(),
    path("v1/admin/history", history.SearchView.as_view()),
    path("v1/admin/history/export", history.ExportView.as_view()),
    path("v1/openapi.json", SpectacularJSONAPIView.as_view(urlconf=__name__)),
    path("v1/docs", DocsView.as_view()),
    path("healthz", monitoring.HealthView.as_view()),
    path("readyz", monitoring.ReadinessView.as_view()),
    path("metrics", monitoring.MetricsView.as_view()),
]
