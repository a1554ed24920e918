from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class WorkflowsConfig(AppConfig):
    name = "routing.workflows"
    verbose_name = _("Workflows")

    def ready(self) -> None:
        from registry.snapshot import key_sources
        from routing.calls import runs
        from routing.workflows import engine, internal_keys

        runs.engines.append(engine.advance)
        key_sources.append(internal_keys.of_agents)
