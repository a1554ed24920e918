"""The routes of the pages. The API has its own, in `routing.api.rest.urls`."""

from django.conf import settings
from django.contrib import admin
from django.urls import include, path

from reach_site.accounts import login, profile
from reach_site.wiring import wire_console

admin.autodiscover()
wire_console()

# The first two stand in front of the admin site's own.
urlpatterns = [
    path("admin/login/", login.login_page),
    path("admin/password_change/", admin.site.admin_view(login.ChangePassword.as_view())),
    path("admin/login/code/", login.code_page, name="login-code"),
    *([path("admin/login/sso/", include("reach_site.accounts.sso.views"))] if settings.REACH_OIDC else []),
    path("admin/set-password/<uidb64>/<token>/", login.set_password, name="set-password"),
    path("admin/two-step/", admin.site.admin_view(profile.two_step_page), name="two-step"),
    path("admin/personal-keys/", admin.site.admin_view(profile.personal_keys_page), name="personal-keys"),
    path("admin/time-zone/", admin.site.admin_view(profile.time_zone_page), name="time-zone"),
    path("", include("reach_site.console.urls")),
    path("admin/", admin.site.urls),
]
