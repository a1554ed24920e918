from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class CallsConfig(AppConfig):
    name = "routing.calls"
    verbose_name = _("Calls")

    def ready(self) -> None:
        # Approvals know no calls, so this side listens for their decisions.
        pass
