from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class RegistryConfig(AppConfig):
    name = "registry"
    verbose_name = _("Registry")

    def ready(self) -> None:
        from audit.search.scope import register_scope
        from registry.history_scope import history_scope

        register_scope(history_scope)
