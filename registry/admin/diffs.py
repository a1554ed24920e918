"""The difference between two entries as a table, and what a write has done as messages."""

from collections.abc import Iterable
from typing import Any

from django.contrib import messages
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from registry.admin.labelling import Labeller
from registry.changes import Outcome
from registry.manifests.kinds.base import Document, Kind

# A bulk action can concern thousands.
MAX_LISTED = 10


def diff_table(
    kind: Kind[Any], before: Document | None, after: Document | None, labeller: Labeller | None = None
) -> str:
    """Nothing is shortened or left invisible, since someone decides by it."""
    old, new = kind.with_defaults(before or {}), kind.with_defaults(after or {})
    rows = (labeller or Labeller(kind)).differences(old, new)
    return render_to_string("reviews/diff.html", {"rows": rows, "before": bool(before), "after": bool(after)})


def field_table(kind: Kind[Any], document: Document, name: str, labeller: Labeller | None = None) -> str:
    """One field that has parts, such as a tool's routes, with a label for each."""
    lines = (labeller or Labeller(kind)).lines(document, name)
    return render_to_string("console/labelled.html", {"lines": lines}) if lines else ""


def notes_of(outcome: Outcome) -> list[str]:
    return [f"{capfirst(note)}." for note in outcome.notes]


def report_rest(request: HttpRequest, outcome: Outcome) -> None:
    """All of an outcome but its changes."""
    if outcome.proposals:
        names = some_of(f"{each.label} {each.name}" for each in outcome.proposals)
        messages.info(request, _("Sent for review: %(names)s. It takes effect once published.") % {"names": names})
    if outcome.drafts:
        text = _("Saved, and not yet sent: %(names)s. Only your team sees it, until you send it for review.")
        messages.info(request, text % {"names": some_of(f"{each.label} {each.name}" for each in outcome.drafts)})
    notes = notes_of(outcome)
    for note in notes[:MAX_LISTED]:
        messages.warning(request, note)
    if len(notes) > MAX_LISTED:
        messages.warning(request, _("And %(count)d more notes.") % {"count": len(notes) - MAX_LISTED})


def some_of(things: Iterable[Any]) -> str:
    """The first few by name, and how many more there are."""
    names = list(map(str, things))
    listed = ", ".join(names[:MAX_LISTED])
    more = len(names) - MAX_LISTED
    return _("%(names)s and %(count)d more") % {"names": listed, "count": more} if more > 0 else listed
