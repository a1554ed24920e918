"""Checks the group mapping at start, and keeps allauth's models out of the console."""

from typing import cast

from django.apps import AppConfig, apps
from django.conf import settings
from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured

from reach_site.accounts.settings import TEAM_PREFIX, Oidc


class SsoConfig(AppConfig):
    name = "reach_site.accounts.sso"

    def ready(self) -> None:
        from registry.roles import Role

        for group, values in cast(Oidc, settings.REACH_OIDC).groups.items():
            for value in values:
                if value not in Role.values and not (value.startswith(TEAM_PREFIX) and value != TEAM_PREFIX):
                    raise ImproperlyConfigured(
                        f"REACH_OIDC_GROUPS gives '{group}' the value '{value}'. "
                        f"Use {', '.join(Role.values)} or {TEAM_PREFIX}NAME."
                    )
        for model in apps.get_models():
            if model.__module__.startswith("allauth.") and admin.site.is_registered(model):
                admin.site.unregister(model)
