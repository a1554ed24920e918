from collections.abc import Callable

from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from reach_site.console.guided.credential_page import choose_service_page, credential_page
from reach_site.console.guided.service_page import service_page
from reach_site.console.guided.start_page import start_page
from reach_site.console.guided.tool_page import tool_page
from reach_site.console.guided.unsaved import keeps_unsaved


def _view(page: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    return admin.site.admin_view(keeps_unsaved(page))


app_name = "register"
urlpatterns = [
    path("", _view(start_page), name="start"),
    path("new/<str:adapter>/", _view(service_page), name="new-service"),
    path("credential/", _view(choose_service_page), name="new-credential"),
    path("services/<str:name>/", _view(service_page), name="service"),
    path("services/<str:service>/credential/", _view(credential_page), name="credential"),
    path("services/<str:service>/tool/", _view(tool_page), name="new-tool"),
    path("tools/<str:name>/", _view(tool_page), name="tool"),
]
