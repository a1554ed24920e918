from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps


class SiteConfig(AppConfig):
    name = "reach_site"
    default = True

    def ready(self) -> None:
        from reach_site.wiring import wire

        wire()


class ConsoleAdminConfig(admin_apps.AdminConfig):
    """Django's admin, with the console as its site."""

    default = False
    default_site = "reach_site.console.site.ConsoleSite"
