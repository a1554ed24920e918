"""The routes of the pages. The API has its own, in `routing.api.rest.urls`."""

from django.contrib import admin
from django.urls import include, path

from reach_site.wiring import wire_console

admin.autodiscover()
wire_console()

urlpatterns = [
    path("", include("reach_site.console.urls")),
    path("admin/", admin.site.urls),
]
