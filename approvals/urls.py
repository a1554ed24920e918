"""Include these with `hooks`, an `approvals.views.Hooks`."""

from django.contrib import admin
from django.urls import path, re_path

from approvals import views

app_name = "approvals"
urlpatterns = [
    path("", admin.site.admin_view(views.queue_page), name="queue"),
    path("updates/", admin.site.admin_view(views.updates), name="updates"),
    re_path(r"^(?P<task_id>[0-9A-Za-z]{1,32})/$", admin.site.admin_view(views.request_page), name="request"),
]
