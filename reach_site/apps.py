"""What the site does as Django starts."""

from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps

from reach_site import cli


class SiteConfig(AppConfig):
    name = "reach_site"
    default = True

    def ready(self) -> None:
        from reach_site import wiring

        wiring.wire_registry()
        if cli.current_command not in cli.QUICK_COMMANDS:
            wiring.wire_calls()


class ConsoleAdminConfig(admin_apps.AdminConfig):
    """Django's admin, with the console as its site."""

    default = False
    default_site = "reach_site.console.site.ConsoleSite"

    def ready(self) -> None:
        # Should one of these need a page's address, `reach_site.urls` loads the pages then.
        if cli.current_command not in cli.PAGELESS_COMMANDS:
            super().ready()
