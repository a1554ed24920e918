from django.apps import AppConfig
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from reach_base.reply_limits import limits


class RegistryConfig(AppConfig):
    name = "registry"
    verbose_name = _("Registry")

    def ready(self) -> None:
        from audit.history.search.scope import register_scope
        from registry.access.ownership import history_scope

        register_scope(history_scope)
        limits.max_values = settings.REACH_MAX_REPLY_VALUES
        limits.memory_bytes = settings.REACH_REPLY_MEMORY_BYTES
