"""Shows who gains or loses access by a change, before it is saved."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.pages.base import ConsoleAdmin
from reach_base.problems import InvalidInput, Problem
from reach_base.wiring import not_wired
from registry.admin.base import notes_of
from registry.changes import Outcome
from registry.roles import is_admin
from registry.snapshot import Snapshot, close_replaced, current_snapshot, uncommitted_snapshot

# The hidden field by which a form says which preview its sender has seen.
SEEN = "access_seen"
# A preview is made again if someone else changed the registry meanwhile, as it would include their change.
MAX_TRIES = 3


@dataclass(frozen=True)
class Preview:
    """What a change does to access, as `console/access_preview.html` shows it."""

    # A badge and a sentence for each of the first changes, and how many more there are.
    lines: list[tuple[str, str]] = field(default_factory=list)
    more: int = 0
    notes: list[str] = field(default_factory=list)
    # Of all the changes, including those that are not listed.
    changes_digest: str = ""

    @property
    def digest(self) -> str:
        return exact_json.digest([self.changes_digest, self.notes]).hex()

    def was_seen(self, request: HttpRequest) -> bool:
        """Whether the person confirmed exactly this preview, and not one from before the form or registry changed."""
        return request.POST.get(SEEN) == self.digest


class Unconfirmed(InvalidInput):
    """Nothing was saved, since the person has yet to see this preview."""

    def __init__(self, preview: Preview) -> None:
        super().__init__(Problem("", _("Nothing is saved yet. Read what this does, and if that is right, save again.")))
        self.preview = preview


def write_if_confirmed(request: HttpRequest, write: Callable[[], Outcome], also_for_notes: bool = False) -> Outcome:
    """Run `write`, or raise `Unconfirmed` if it changes access in a way that the admin has not yet seen.

    What an owner saves waits for review, so they get no preview.
    """
    if is_admin(request.user):
        preview = preview_write(write)[1]
        if (preview.lines or (preview.notes and also_for_notes)) and not preview.was_seen(request):
            raise Unconfirmed(preview)
    return write()


# Compares two snapshots. Only the gate can, and it is in a package above this one. Set in `reach_site.wiring`.
preview_access: Callable[[Snapshot, Snapshot], Preview] = not_wired


def preview_write(write: Callable[[], Outcome]) -> tuple[Outcome, Preview]:
    """Make an admin's change, read the registry as it then is, and roll it back. Raises what `write` raises."""
    for _try in range(MAX_TRIES):
        before = current_snapshot()
        with transaction.atomic():
            outcome = write()
            after = uncommitted_snapshot(before) if outcome.changes else before
            transaction.set_rollback(True)
        close_replaced(after, before)
        if current_snapshot() is before:
            break
    return outcome, replace(preview_access(before, after), notes=notes_of(outcome))


def confirmation_page(
    pages: ConsoleAdmin, request: HttpRequest, row: Any, form: forms.Form, asked: Unconfirmed
) -> HttpResponse:
    """Show a row's form again as it was filled in, under the preview of what saving it does."""
    messages.info(request, str(asked))
    return pages.row_page(request, row, form, preview=asked.preview, submit_label=_("Confirm and save"))
