"""The console's pages for the history, alerts and deliveries."""

from audit.admin import alerts, deliveries, entries

__all__ = ["alerts", "deliveries", "entries"]
