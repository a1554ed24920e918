"""How approved calls ended, for the approval pages."""

from approvals.cards import Ending
from audit.admin.display import side_by_side
from audit.models import Entry
from routing.calls.admin.display import status_badges
from routing.calls.models import Call


def call_endings(task_ids: list[str]) -> dict[str, Ending]:
    """The status and any error, as the history has it. The result is the agent's business."""
    entries = Entry.objects.filter(task_id__in=task_ids, kind=Entry.Kind.CALL).exclude(code="")
    calls = list(Call.objects.filter(pk__in=task_ids).only("status", "resolution"))
    errors = {entry.task_id: entry.summary.get("error", {}).get("message", entry.code) for entry in entries}
    return {
        call.pk: Ending(side_by_side(status_badges(call), errors.get(call.pk, "")), call.finished) for call in calls
    }
