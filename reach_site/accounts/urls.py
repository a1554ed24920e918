"""The routes of logins and of a person's own pages, under `/admin/`."""

from django.conf import settings
from django.contrib import admin
from django.urls import URLPattern, URLResolver, include, path

from reach_site.accounts.login import code_page, login_page
from reach_site.accounts.profile import personal_keys_page, time_zone_page
from reach_site.accounts.two_step import two_step_page
from reach_site.console.passwords import ChangePassword
from reach_site.console.refused_forms import form_token

# The first two stand in front of the admin site's own.
urlpatterns: list[URLPattern | URLResolver] = [
    path("login/", login_page),
    path("password_change/", admin.site.admin_view(ChangePassword.as_view())),
    path("login/code/", code_page, name="login-code"),
    path("form-token/", form_token, name="form-token"),
    path("two-step/", admin.site.admin_view(two_step_page), name="two-step"),
    path("personal-keys/", admin.site.admin_view(personal_keys_page), name="personal-keys"),
    path("time-zone/", admin.site.admin_view(time_zone_page), name="time-zone"),
]
if settings.REACH_OIDC:
    urlpatterns.append(path("login/sso/", include("reach_site.accounts.sso.views")))
