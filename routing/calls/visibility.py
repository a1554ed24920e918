"""Who may see a call."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from audit.history.search.scope import Scope
from reach_base import exact_json
from registry.access.approvers import approver_prefetches, eligible_approvers, folded, user_ids_of
from registry.models import Capability, Person, Service
from registry.roles import is_admin, sees_everything
from registry.snapshot.capabilities import READ_RESOURCE
from registry.snapshot.flows import PLAN
from routing.calls.errors import Failure, Refusal
from routing.calls.models import Call
from routing.policy.caller import Caller
from routing.policy.console_tests import TESTER_PREFIX

# What no token names. Such a call is seen by the tokens that have the scope of the one that made it.
SCOPED = (PLAN, READ_RESOURCE)


def calls_of(caller: Caller) -> QuerySet[Call]:
    """The calls that a caller may see: its agent's, or for a token those that it could have made itself."""
    calls = Call.objects.filter(agent_id=caller.agent.id)
    if caller.token is None:
        return calls
    calls, covered = calls.filter(user=caller.token.user_id), caller.token.capabilities
    same_scope = Q(capability__in=SCOPED, definition=scope_digest(caller))
    return calls if covered is None else calls.filter(Q(capability__in=covered) | same_scope)


def scope_digest(caller: Caller) -> str:
    """A digest of which tools a caller is allowed. It is a plan's `definition`, as its steps are parameters."""
    covered = caller.token.capabilities if caller.token else None
    return exact_json.digest(None if covered is None else sorted(covered)).hex()


def visible_calls(person: Person) -> QuerySet[Call]:
    """The calls that a person may see. Approvers see only what they may resolve."""
    return Call.objects.all() if sees_everything(person) else answerable_calls(person)


def answerable_calls(person: Person) -> QuerySet[Call]:
    """The calls that are this person's to resolve, whether or not that has been done.

    An admin's include those made for them, or a sole admin's would block the same write for ever.
    """
    resolvable = Call.objects.filter(resolvable=True)
    if is_admin(person):
        return resolvable
    if not person.has_perm("calls.resolve_call"):
        return resolvable.none()
    concerned = Capability.objects.filter(name__in=resolvable.values("capability"))
    concerned = concerned.prefetch_related("routes__service", *approver_prefetches(Capability))
    theirs = resolvable.filter(capability__in=[row.name for row in concerned if person in eligible_approvers(row)])
    # A console test only borrows its name, so that tool's approvers have no say in it.
    theirs = theirs.exclude(agent__startswith=TESTER_PREFIX)
    return theirs.exclude(user__in=_users_who_are(person, theirs))


def calls_in(scope: Scope) -> QuerySet[Call]:
    """The calls whose history the scope covers."""
    if scope.services is None:
        return Call.objects.all()
    # An earlier service of the same name may have been another team's.
    existed = Service.objects.filter(name=OuterRef("service"), created_at__lt=OuterRef("created_at"))
    return Call.objects.filter(Exists(existed), service__in=scope.services)


def unfinished(calls: QuerySet[Call]) -> QuerySet[Call]:
    """The unfinished ones among the calls. Exactly these have a `due_at`, which has an index."""
    return calls.filter(due_at__isnull=False)


def unresolved(calls: QuerySet[Call]) -> QuerySet[Call]:
    return calls.filter(resolvable=True, resolution="")


def find_call(calls: QuerySet[Call], task_id: str) -> Call:
    """Fetch one of these calls, or raise a `Refusal`. Someone else's call looks the same as none."""
    call = calls.filter(pk=task_id).first() if task_id.isalnum() else None
    if call is None:
        hint = "Use the task_id from the reply to the call, with a key of the same agent."
        raise Refusal(404, Failure("no_such_task", "There is no such task.", hint, "gate"))
    return call


def _users_who_are(person: Person, calls: QuerySet[Call]) -> list[str]:
    names = user_ids_of([person])[person]
    return [user for user in calls.values_list("user", flat=True).distinct() if folded(user) in names]
