"""What the registry's pages share: who is asking, and how a write is guarded, previewed and reported."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.pages.base import ConsoleAdmin
from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.wiring import not_wired
from registry.changes import Outcome
from registry.models import Person
from registry.roles import Author, is_admin
from registry.snapshot import Snapshot, close_replaced, current_snapshot, uncommitted_snapshot
from registry.version import changing_registry

# A bulk action can concern thousands, so a message names only this many.
MAX_LISTED = 10

# The hidden field by which a form says which preview its sender has seen.
SEEN = "access_seen"
# A preview is made again if someone else changed the registry meanwhile, as it would include their change.
MAX_TRIES = 3


def person_of(request: HttpRequest) -> Person:
    """Return the logged-in person. The admin site lets no anonymous request through."""
    return cast(Person, request.user)


def author_of(request: HttpRequest) -> Author:
    return Author.of(person_of(request))


class EditableAdmin(ConsoleAdmin):
    """Pages that admins edit, and whose form cannot overwrite a change made since it was opened."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_admin(request.user)

    def state_of(self, row: Any) -> Any:
        """Return everything that the person editing the row relies on."""
        raise NotImplementedError

    def seen_field(self, row: Any) -> dict[str, forms.Field]:
        """Return a hidden field with the digest of the state that the form was opened on."""
        return {"seen": forms.CharField(widget=forms.HiddenInput, required=False, initial=row and self._digest(row))}

    @contextmanager
    def editing(self, request: HttpRequest, form: forms.Form, row: Any) -> Iterator[None]:
        """Hold the registry's lock, after checking that the row is still as the form showed it."""
        with changing_registry():
            if row:
                current = self.get_object(request, str(row.pk))
                if current is None or {self._digest(row), self._digest(current)} != {form.cleaned_data["seen"]}:
                    message = _(
                        "This was changed by someone else after you opened it, so nothing was saved. "
                        "Copy what you need from below, open it again and repeat your edit."
                    )
                    raise invalid(message)
            yield

    def _digest(self, row: Any) -> str:
        return exact_json.digest(self.state_of(row)).hex()


def notes_of(outcome: Outcome) -> list[str]:
    return [f"{capfirst(note)}." for note in outcome.notes]


def report_outcome(request: HttpRequest, outcome: Outcome) -> None:
    """Show messages about what a write sent for review or saved as drafts, and its notes."""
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
    """Name the first few, and say how many more there are."""
    names = list(map(str, things))
    listed = ", ".join(names[:MAX_LISTED])
    more = len(names) - MAX_LISTED
    return _("%(names)s and %(count)d more") % {"names": listed, "count": more} if more > 0 else listed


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
