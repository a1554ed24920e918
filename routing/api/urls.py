from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView

from routing.api import (
    admin,
    admin_lists,
    approvals,
    calls,
    history,
    metrics,
    plans,
    probes,
    results,
    tokens,
    tools,
    words,
)
from routing.api.docs_page import DocsView

urlpatterns = [
    path("v1/call", calls.CallView.as_view()),
    path("v1/plans", plans.PlansView.as_view()),
    path("v1/tasks/<str:task_id>", calls.TaskView.as_view()),
    path("v1/tasks/<str:task_id>/result", results.ResultView.as_view()),
    path("v1/tasks/<str:task_id>/cancel", calls.CancelView.as_view()),
    path("v1/tasks/<str:task_id>/resolution", calls.ResolutionView.as_view()),
    path("v1/tools", tools.ToolsView.as_view()),
    path("v1/route", words.RouteView.as_view()),
    path("v1/ask", words.AskView.as_view()),
    path("v1/tokens", tokens.TokensView.as_view()),
    path("v1/approvals", approvals.ApprovalsView.as_view()),
    path("v1/approvals/<str:task_id>/decision", approvals.DecisionView.as_view()),
    path("v1/admin/apply", admin.ApplyView.as_view()),
    path("v1/admin/snapshot", admin.SnapshotView.as_view()),
    *admin_lists.routes(),
    path("v1/admin/history", history.SearchView.as_view()),
    path("v1/admin/history/export", history.ExportView.as_view()),
    path("v1/openapi.json", SpectacularJSONAPIView.as_view(urlconf=__name__)),
    path("v1/docs", DocsView.as_view()),
    path("healthz", probes.HealthView.as_view()),
    path("readyz", probes.ReadinessView.as_view()),
    path("metrics", metrics.MetricsView.as_view()),
]
