"""How every page marks a history entry that fails its check. `audit.history.reading` does the checking."""

from django.utils.translation import gettext_lazy as _

from audit.models import Entry
from reach_base.pages.display import badge

ALTERED = _("This history entry was altered after it was written. Do not rely on what it says.")
SOME_ALTERED = _("What is marked Not valid was altered after it was written. Do not rely on what it says.")


def mark_of(*entries: Entry) -> str:
    """Nothing, if they all pass."""
    return "" if all(entry.verified for entry in entries) else badge("invalid", _("Not valid: altered"))
