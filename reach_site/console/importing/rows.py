"""A preview's operations, as the page lists them."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import badge
from registry.admin.labelling import Difference, Labeller
from registry.importers import Candidate, Preview, Standing
from registry.manifests.kinds import KINDS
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
    labeller = Labeller(KINDS["capabilities"])
    rows: list[dict[str, Any]] = [
        {
            "number": str(number),
            "operation": one,
            "ticked": one.standing is Standing.CHANGED if ticked is None else number in ticked,
            "standing": standings[one.standing],
            "action": actions[one.entry["action"]],
            "differences": labeller.differences(one.current or {}, one.entry)
            if one.standing is Standing.CHANGED
            else [],
            "kept": _kept_edits(labeller, one),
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


def _kept_edits(labeller: Labeller, one: Candidate) -> list[tuple[Difference, bool]]:
    """Where the result will differ from the source, and whether the source has changed there too."""
    if one.current is None:
        return []
    conflicts = tuple(f"{conflict.field}{end}" for conflict in one.conflicts for end in ".[")
    edits = labeller.differences({name: one.entry[name] for name in one.draft}, one.draft)
    return [(edit, f"{edit.field}.".startswith(conflicts)) for edit in edits]
