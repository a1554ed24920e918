"""Who may see a call."""

from django.db.models import QuerySet

from registry.models import Person
from registry.roles import sees_everything
from routing.calls.failures import Failure, Refusal
from routing.calls.models import Call
from routing.calls.states import Status
from routing.policy.caller import Caller


def calls_of(caller: Caller) -> QuerySet[Call]:
    """A token sees only what it could have asked for itself."""
    calls = Call.objects.filter(agent_id=caller.agent.id)
    if caller.token is None:
        return calls
    calls, covered = calls.filter(user=caller.token.user_id), caller.token.capabilities
    return calls if covered is None else calls.filter(capability__in=covered)


def visible_calls(person: Person) -> QuerySet[Call]:
    """Approvers see only what they may resolve."""
    if sees_everything(person):
        return Call.objects.all()
    return Call.objects.filter(status=Status.UNKNOWN) if person.has_perm("calls.resolve_call") else Call.objects.none()


def find_call(calls: QuerySet[Call], task_id: str) -> Call:
    """Someone else's call looks the same as none."""
    call = calls.filter(pk=task_id).first() if task_id.isalnum() else None
    if call is None:
        hint = "Use the task_id from the reply to the call, with a key of the same agent."
        raise Refusal(404, Failure("no_such_task", "There is no such task.", hint, "gate"))
    return call
