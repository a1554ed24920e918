from django.contrib import admin
from django.urls import path
from django.views.defaults import page_not_found
from django.views.generic import RedirectView

from reach_site.console.guards import find_page
from reach_site.console.passwords import set_password

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/set-password/<uidb64>/<token>/", set_password, name="set-password"),
    path("admin/search/", admin.site.admin_view(find_page)),
    # Django's "view on site" looks up any row for anyone logged in, and we have no site to view.
    path("admin/r/<path:exception>", page_not_found),
]
