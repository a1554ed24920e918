from django.apps import AppConfig


class MonitoringConfig(AppConfig):
    name = "routing.monitoring"

    def ready(self) -> None:
        from audit import alerts
        from audit.history import followers
        from routing.calls.keeper import more_jobs
        from routing.monitoring import alert_messages, conditions, statistics, telemetry

        followers.follow("statistics", statistics.count_entries)
        alerts.raised.connect(alert_messages.announce)
        more_jobs.append((conditions.clear_alerts, conditions.CLEAR_SECONDS))
        more_jobs.append((conditions.raise_missing_alerts, conditions.RAISE_SECONDS))
        if telemetry.is_wanted():
            followers.follow("telemetry", telemetry.export_calls)
