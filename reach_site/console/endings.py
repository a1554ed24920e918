"""How approved calls ended, for the approval pages."""

from approvals.cards import Outcome
from audit.admin.marks import mark_of
from audit.history import reading
from audit.models import Entry
from reach_base.pages.display import side_by_side
from routing.calls.admin.display import status_badges
from routing.calls.models import Call


def call_endings(task_ids: list[str]) -> dict[str, Outcome]:
    """The status and any error, as the history has it. The result is the agent's business."""
    calls = list(Call.objects.filter(pk__in=task_ids).only("status", "resolution"))
    errors = {task_id: _error(entry) for task_id, entry in reading.outcomes_of(task_ids).items() if entry.code}
    return {
        call.pk: Outcome(side_by_side(status_badges(call), errors.get(call.pk, "")), call.finished) for call in calls
    }


def _error(entry: Entry) -> str:
    return mark_of(entry) or entry.summary.get("error", {}).get("message", entry.code)
