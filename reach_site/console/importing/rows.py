"""A preview's operations, as the page lists them."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge
from registry.differences import changed_fields
from registry.importers import Candidate, Preview, Standing
from registry.models import Action

# Each with the word that gives its badge a colour.
_STANDINGS = {
    Standing.CHANGED: (_("Changed"), "changed"),
    Standing.NEW: (_("New"), "created"),
    Standing.UNCHANGED: (_("Unchanged"), ""),
    Standing.GONE: (_("Gone"), "warning"),
    Standing.SKIPPED: (_("Skipped"), "warning"),
}


def listing(preview: Preview, ticked: Collection[int] | None) -> dict[str, Any]:
    """An operation is chosen by its place in `preview.importable`. At first, the changed ones are ticked."""
    standings = {standing: badge(tone, label) for standing, (label, tone) in _STANDINGS.items()}
    actions = {action.value: badge(action.value, action.label) for action in Action}
    rows: list[dict[str, Any]] = [
        {
            "number": str(number),
            "operation": one,
            "ticked": one.standing is Standing.CHANGED if ticked is None else number in ticked,
            "standing": standings[one.standing],
            "action": actions[one.entry["action"]],
            "differences": one.differences,
            "kept": _kept_edits(one),
        }
        for number, one in enumerate(preview.importable)
    ]
    order = list(_STANDINGS)
    counts = Counter(one.standing for one in preview.candidates)
    return {
        "rows": sorted(rows, key=lambda row: order.index(row["operation"].standing)),
        "counts": [(label, counts[standing]) for standing, (label, _tone) in _STANDINGS.items() if counts[standing]],
        "skipped": [one for one in preview.candidates if one.standing is Standing.SKIPPED],
        "gone": [one for one in preview.candidates if one.standing is Standing.GONE],
    }


def _kept_edits(one: Candidate) -> list[tuple[str, str, str]]:
    """Where the result will differ from the source, apart from the conflicts."""
    if one.current is None:
        return []
    conflicts = {conflict.field for conflict in one.conflicts}
    edits = changed_fields({name: one.entry[name] for name in one.draft}, one.draft)
    return [edit for edit in edits if edit[0] not in conflicts]
