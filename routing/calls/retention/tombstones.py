"""Removes calls for good. A write or held call leaves a tombstone, so that its request_id cannot run again."""

from collections.abc import Iterable

from django.db.models import Q, QuerySet

from approvals.models import ApprovalRequest
from audit.alerts import outbox
from audit.models import Delivery
from reach_base.store.keyring import keyring
from reach_base.times import timestamp
from registry.snapshot.flows import WORKFLOW
from routing.calls import duplicates
from routing.calls.errors import Failure, Refusal
from routing.calls.models import Call, Tombstone
from routing.calls.states import Status

_UNDER_WAY = Call.objects.filter(status=Status.QUEUED, service=WORKFLOW).values("pk")
# Someone or something still has work to do on these. A run needs its steps' results for as long as it lasts.
OPEN = Q(finished_at=None) | Q(resolvable=True, resolution="") | duplicates.IS_OPEN | Q(run_id__in=_UNDER_WAY)
# In place of a task id, for a call that was made after the backup that was restored.
LOST_TASK = "lost"


def request_digest(agent_id: int, request_id: str) -> str:
    """The caller chose the id, which may therefore name a person."""
    return keyring.digest("request id", f"{agent_id} {request_id}".encode())


def remove_calls(task_ids: Iterable[str]) -> int:
    """Those that are settled, with their approvals and undelivered messages. Call it in a transaction."""
    calls = list(Call.objects.filter(pk__in=task_ids).exclude(OPEN).defer("encrypted_request", "encrypted_full_result"))
    ids = [call.pk for call in calls]
    tombstones = [_tombstone(call) for call in calls if (call.is_write or call.held) and call.request_id]
    Tombstone.objects.bulk_create(tombstones, ignore_conflicts=True)
    ApprovalRequest.objects.filter(pk__in=ids).delete()
    outbox.finish(outbox.waiting().filter(about__in=ids), Delivery.State.WITHDRAWN)
    Call.objects.filter(pk__in=ids).delete()
    return len(ids)


def first_ids(calls: QuerySet[Call], count: int) -> list[str]:
    return list(calls.values_list("pk", flat=True)[:count])


def refuse_if_retired(agent_id: int, request_id: str) -> None:
    if tombstone := Tombstone.objects.filter(pk=request_digest(agent_id, request_id)).first():
        message = (
            f"This request_id was used by task {tombstone.task_id}, which ended as {tombstone.status} "
            f"at {timestamp(tombstone.finished_at)}. Its record is no longer kept."
        )
        hint = "It was not run again. Use a new request_id only if you mean to make a new call."
        side_effect, extra = tombstone.side_effect, {"task_id": tombstone.task_id}
        if tombstone.task_id == LOST_TASK:
            message, extra = "This request_id was used by a write that was carried out. A restore lost its record.", {}
        raise Refusal(409, Failure("request_id_retired", message, hint, "gate", side_effect=side_effect, extra=extra))


def _tombstone(call: Call) -> Tombstone:
    assert call.finished_at
    return Tombstone(
        request_digest=request_digest(call.agent_id, call.request_id),
        task_id=call.task_id,
        status=call.status,
        side_effect=call.side_effect,
        finished_at=call.finished_at,
    )
