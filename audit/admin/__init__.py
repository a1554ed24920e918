"""The console's history and alert pages, and the parts that the pages of every package share."""

from audit.admin import alerts, deliveries, entries

__all__ = ["alerts", "deliveries", "entries"]
