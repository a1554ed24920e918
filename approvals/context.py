"""What an approver is shown beside the parameters."""

from approvals.models import ApprovalRequest
from audit.history import reading
from audit.models import Entry

MAX_EARLIER_CALLS = 20


def earlier_calls(request: ApprovalRequest) -> list[Entry]:
    """The latest outcomes and refusals of the same trace, oldest first.

    Only the same agent's: anyone can name any trace, and could otherwise plant a story in this one.
    """
    kinds = (Entry.Kind.CALL, Entry.Kind.REFUSAL)
    entries = Entry.objects.filter(trace_id=request.trace_id, agent=request.agent, kind__in=kinds)
    return reading.checked(entries.exclude(task_id=request.task_id).order_by("-id")[:MAX_EARLIER_CALLS])[::-1]
