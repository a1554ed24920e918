from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class WorkflowsConfig(AppConfig):
    name = "routing.workflows"
    verbose_name = _("Workflows")

    def ready(self) -> None:
        from registry.snapshot import key_sources
        from routing.calls import runs
        from routing.calls.gate import predictions
        from routing.workflows import engine, internal_keys, predicting

        runs.engines.append(engine.advance)
        predictions.run_predictors.append(predicting.predict_run)
        key_sources.append(internal_keys.of_agents)
