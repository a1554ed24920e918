from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class SchedulesConfig(AppConfig):
    name = "routing.workflows.schedules"
    verbose_name = _("Schedules")

    def ready(self) -> None:
        from registry.manifests.kinds import KINDS
        from registry.snapshot import key_sources
        from routing.calls.keeper import more_jobs
        from routing.workflows.schedules import keys, ticker
        from routing.workflows.schedules.kind import ScheduleKind

        KINDS[ScheduleKind.section] = ScheduleKind()
        key_sources.append(keys.standing_keys)
        more_jobs.append((ticker.tick, ticker.TICK_SECONDS))
