from django.apps import AppConfig


class MonitoringConfig(AppConfig):
    name = "routing.monitoring"

    def ready(self) -> None:
        from audit import alerts, followers
        from routing.monitoring import alert_messages, statistics, telemetry

        followers.follow("statistics", statistics.count_entries)
        alerts.raised.connect(alert_messages.announce)
        if telemetry.is_wanted():
            followers.follow("telemetry", telemetry.export_calls)
