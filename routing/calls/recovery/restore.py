"""Calls after a restore. Whatever was unfinished in the backup may have gone on in the time that was lost."""

from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest
from audit.history.entries import record_change
from reach_base.store import statements
from registry.manifests.kinds.base import named
from registry.models import Agent
from registry.roles import Author
from registry.snapshot.flows import WORKFLOW
from routing.calls.errors import TRY_AGAIN, Failure
from routing.calls.models import Call, Tombstone
from routing.calls.retention.tombstones import LOST_TASK, request_digest
from routing.calls.states import UNFINISHED, Status
from routing.calls.transitions import Transition

_RESTORED = Failure(
    "restored",
    "Agent-Reach was restored from a backup that was made before this call ended.",
    TRY_AGAIN,
    "execution",
    "system",
    True,
)
_RUN_RESTORED = replace(_RESTORED, message=f"{_RESTORED.message} Steps that it shows as not started may have run.")


def end_what_may_have_run(actor: str) -> int:
    """End the restored calls that may have gone on since, and count those that become `unknown`.

    Call it in a transaction, while nothing is running. A run ends whole, since any step or compensation that it has yet
    to make may have been made. Other reads go on.
    """
    doubtful = Call.objects.filter(Q(is_write=True) | Q(service=WORKFLOW) | ~Q(run_id=""), status__in=UNFINISHED)
    unknown = 0
    for task_id in list(doubtful.order_by("created_at").values_list("pk", flat=True)):
        call = Call.objects.get(pk=task_id)
        if call.status == Status.AWAITING_APPROVAL:
            # It may have been approved since, and so ends as one that was released would.
            queue.close(task_id, ApprovalRequest.State.CANCELLED)
            Transition.move(call, Status.QUEUED).commit()
        if call.is_write:
            call.sending_mark = call.sending_mark or call.attempts + 1
        Transition.fail(call, Status.FAILED, _RUN_RESTORED if call.is_run else _RESTORED, actor).commit()
        unknown += call.status == Status.UNKNOWN
    return unknown


@transaction.atomic
def retire(author: Author, agent_name: str, request_ids: Sequence[str]) -> list[str]:
    """Refuse from now on the request ids that were carried out in the lost time. Gives those that were not known."""
    author.require_admin()
    agent, retired = named(Agent, agent_name, ""), []
    for request_id in request_ids:
        digest = request_digest(agent.pk, request_id)
        tombstone = Tombstone(digest, LOST_TASK, Status.UNKNOWN.value, "applied", timezone.now())
        if not Call.objects.filter(agent_id=agent.pk, request_id=request_id).exists() and statements.insert(tombstone):
            retired.append(request_id)
    if retired:
        record_change(author.name, f"retired request ids of {agent}", None, {"request_ids": retired})
    return retired
