from django.apps import AppConfig
from django.contrib import admin
from django.contrib.admin import sites


class SiteConfig(AppConfig):
    name = "reach_site"

    def ready(self) -> None:
        # Any process may enqueue a call, and without our app Celery would use a default broker of its own.
        import reach_site.celery  # noqa: F401
        from audit.history.search.choices import register_choices
        from audit.history.search.requests import register_unfinished
        from reach_base import event_loop
        from reach_base.store.statements import release_connection
        from reach_site import allocator
        from reach_site.console.history_choices import known_values
        from reach_site.console.site import ConsoleSite
        from reach_site.running import schema_watch
        from routing.calls import broker
        from routing.calls.history import UnfinishedCalls
        from routing.calls.keeper import more_jobs
        from routing.calls.recovery.processes import REPORT_SECONDS
        from routing.resilience import slots

        event_loop.release_thread = release_connection
        slots.resume_parked = broker.enqueue
        # As unfold does with its own. This app comes first, so nothing has been registered yet.
        admin.site = sites.site = ConsoleSite()
        more_jobs.append((schema_watch.stop_if_changed, REPORT_SECONDS))
        more_jobs.append((allocator.give_back_free_memory, allocator.TRIM_SECONDS))
        register_choices(known_values)
        register_unfinished(UnfinishedCalls())
