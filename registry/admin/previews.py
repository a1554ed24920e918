"""Shows who gains or loses access by a change, before it is saved."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from django.db import transaction
from django.http import HttpRequest
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem
from reach_base.wiring import not_wired
from registry.admin.base import notes_of
from registry.changes import Outcome
from registry.roles import is_admin
from registry.snapshot import Snapshot, close_replaced, current_snapshot, uncommitted_snapshot

# The hidden field by which a form says which preview its sender has seen.
SEEN = "access_seen"
# Someone else's change during a rehearsal would be shown as a part of it, so it is then made again.
MAX_TRIES = 3


@dataclass(frozen=True)
class Preview:
    """For `console/access_preview.html`."""

    # A badge and a sentence for each of the first changes, and how many more there are.
    lines: list[tuple[str, str]] = field(default_factory=list)
    more: int = 0
    notes: list[str] = field(default_factory=list)
    # Of all the changes, also those for which there is no room.
    changes_digest: str = ""

    @property
    def digest(self) -> str:
        return exact_json.digest([self.changes_digest, self.notes]).hex()

    def was_seen(self, request: HttpRequest) -> bool:
        """False also if it has come to differ, because the form or the registry has changed."""
        return request.POST.get(SEEN) == self.digest


class Unconfirmed(InvalidInput):
    """Nothing was saved, since the person has yet to see this preview."""

    def __init__(self, preview: Preview) -> None:
        super().__init__(Problem("", _("Nothing is saved yet. Read what this does, and if that is right, save again.")))
        self.preview = preview


def write_once_seen(request: HttpRequest, write: Callable[[], Outcome], also_for_notes: bool = False) -> Outcome:
    """Raises `Unconfirmed`. What an owner saves waits for review, so there is nothing to show them."""
    if is_admin(request.user):
        preview = rehearsed(write)[1]
        if (preview.lines or (preview.notes and also_for_notes)) and not preview.was_seen(request):
            raise Unconfirmed(preview)
    return write()


# Compares two snapshots. Only the gate can, and it is in a package above this one. Set in `reach_site.wiring`.
preview_access: Callable[[Snapshot, Snapshot], Preview] = not_wired


def rehearsed(write: Callable[[], Outcome]) -> tuple[Outcome, Preview]:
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
