"""The difference between two entries as a table, and what a write has done as messages."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _

from audit.admin.display import yaml_text
from reach_base.problems import printable
from registry.changes import Outcome
from registry.differences import ABSENT, changed_values
from registry.kinds.base import Document, Kind


def diff_table(kind: Kind[Any], before: Document | None, after: Document | None) -> str:
    """Nothing is shortened or left invisible, since someone decides by it."""
    old, new = kind.with_defaults(before or {}), kind.with_defaults(after or {})
    rows = [(path, plain_text(was), plain_text(now)) for path, was, now in changed_values(old, new) if path != "name"]
    order = list(kind.schema["properties"])
    rows.sort(key=lambda row: next((at for at, name in enumerate(order) if row[0].split(".")[0] == name), 0))
    return render_to_string("reviews/diff.html", {"rows": rows, "before": bool(before), "after": bool(after)})


def notes_of(outcome: Outcome) -> list[str]:
    return [f"{capfirst(note)}." for note in outcome.notes]


def report_rest(request: HttpRequest, outcome: Outcome) -> None:
    """All of an outcome but its changes."""
    if outcome.proposals:
        names = Truncator(", ".join(f"{each.label} {each.name}" for each in outcome.proposals)).chars(300)
        messages.info(request, _("Sent for review: %(names)s. It takes effect once published.") % {"names": names})
    for note in notes_of(outcome):
        messages.warning(request, note)


def plain_text(value: Any) -> str | None:
    if value is ABSENT or value == "":
        return None
    return "\n".join(printable(line, len(line)) for line in yaml_text(value).rstrip("\n").split("\n"))
