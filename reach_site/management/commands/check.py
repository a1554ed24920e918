"""`reach check`: Django's own checks."""

from typing import Any

from django.core.management.commands import check

from reach_site.store import open_store


class Command(check.Command):
    def handle(self, *app_labels: Any, **options: Any) -> None:
        # The deployment checks judge SECRET_KEY, which comes from the store.
        if options["deploy"]:
            open_store()
        super().handle(*app_labels, **options)
