from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView

from routing.api.rest import admin, approvals, calls, history, monitoring, routing, tokens, tools
from routing.api.rest.openapi import DocsView

urlpatterns = [
    path("v1/call", calls.CallView.as_view()),
    path("v1/plans", calls.PlansView.as_view()),
    path("v1/tasks/<str:task_id>", calls.TaskView.as_view()),
    path("v1/tasks/<str:task_id>/result", calls.ResultView.as_view()),
    path("v1/tasks/<str:task_id>/cancel", calls.CancelView.as_view()),
    path("v1/tasks/<str:task_id>/resolution", calls.ResolutionView.as_view()),
    path("v1/tools", tools.ToolsView.as_view()),
    path("v1/route", routing.RouteView.as_view()),
    path("v1/ask", routing.AskView.as_view()),
    path("v1/tokens", tokens.TokensView.as_view()),
    path("v1/approvals", approvals.ApprovalsView.as_view()),
    path("v1/approvals/<str:task_id>/decision", approvals.DecisionView.as_view()),
    path("v1/admin/apply", admin.ApplyView.as_view()),
    path("v1/admin/snapshot", admin.SnapshotView.as_view()),
    *admin.routes(),
    path("v1/admin/history", history.SearchView.as_view()),
    path("v1/admin/history/export", history.ExportView.as_view()),
    path("v1/openapi.json", SpectacularJSONAPIView.as_view(urlconf=__name__)),
    path("v1/docs", DocsView.as_view()),
    path("healthz", monitoring.HealthView.as_view()),
    path("readyz", monitoring.ReadinessView.as_view()),
    path("metrics", monitoring.MetricsView.as_view()),
]
