"""The console's pages for workflows and their runs."""

from routing.workflows.admin import runs, workflows  # noqa: F401
