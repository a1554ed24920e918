"""The console's pages for the history, alerts and deliveries."""

from audit.admin import alerts, entries  # noqa: F401
