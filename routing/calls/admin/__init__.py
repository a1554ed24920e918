"""The console's call pages. Of a payload they show only what the history holds."""

from routing.calls.admin import calls  # noqa: F401
