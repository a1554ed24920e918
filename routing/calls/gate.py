"""The one gate. Every entrance authenticates here and submits its calls here."""

import logging
from dataclasses import dataclass

from django.conf import settings
from django.db import Error as DatabaseError

from reach_base.problems import printable, suggestion
from registry.compiled import CapabilityEntry
from registry.keys import key_digest
from registry.models import Capability
from registry.snapshot import Snapshot
from routing.calls import admission, history, tasks
from routing.calls.envelope import Envelope, call_envelope, envelope_without_call
from routing.calls.execution import start_inline
from routing.calls.failures import Failure, Refusal, bad_input, denial
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.states import Status
from routing.policy.access import Caller, Decision, decide, usable_capabilities

logger = logging.getLogger(__name__)

# How long past its timeout a waiting caller is held for a worker, before being told to poll.
WORKER_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Answer:
    envelope: Envelope
    # How long the entrance should wait for a worker to finish the call, before it answers.
    wait_seconds: float = 0


def authenticate(snapshot: Snapshot, bearer: str) -> Caller:
    key = snapshot.keys_by_digest.get(key_digest(bearer))
    if key is None:
        message = "The key is not an agent's, or has been revoked." if bearer else "The request has no key."
        hint = "Send the header 'Authorization: Bearer <key>'. `reach key AGENT` makes a key."
        raise Refusal(401, Failure("unauthenticated", message, hint, "authentication"))
    caller = Caller(key)
    if not caller.agent.enabled:
        refusal = Refusal(403, denial(Decision([f"agent {caller.agent.name} is disabled"], code="agent_disabled")))
        history.refused(refusal, caller)
        raise refusal
    return caller


def submit(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    """Check, record and start a call. Raises a `Refusal` that is already in the history."""
    try:
        return _submit(snapshot, caller, request)
    except Refusal as refusal:
        history.refused(refusal, caller, request)
        raise


def _submit(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    if request.agent_id not in ("", caller.agent.name):
        raise Refusal(403, denial(Decision(["agent_id is not the agent of this key"], code="wrong_agent")))
    # Before the other checks: a repeat must learn what became of the first call, whatever has changed since.
    if earlier := admission.earlier_call(caller, request):
        return Answer(call_envelope(earlier))
    capability = _find_capability(snapshot, caller, request.capability)
    decision = decide(snapshot, caller, capability)
    if not decision.routes:
        raise Refusal(403, denial(decision))
    _check_params(snapshot, capability, decision, request)
    call = admission.new_call(snapshot, caller, request, capability, decision)
    if request.dry_run:
        return _dry_run(call, caller, request, decision)
    inline = settings.REACH_INLINE and not request.background
    if inline:
        start_inline(call, snapshot, capability)
    if (stored := _commit(call, caller, request)) is not call:
        return Answer(call_envelope(stored))
    if inline:
        tasks.execute_call.run(call.task_id, (call, snapshot))
        # It is unfinished here only if someone else took it over, as by cancelling it.
        return Answer(call_envelope(call), 0 if call.finished else WORKER_GRACE_SECONDS)
    tasks.enqueue(call.task_id)
    return Answer(call_envelope(call), 0 if request.background else call.timeout_ms / 1000 + WORKER_GRACE_SECONDS)


def _find_capability(snapshot: Snapshot, caller: Caller, name: str) -> CapabilityEntry:
    capability = snapshot.capabilities.get(name)
    if capability is None or capability.state == Capability.State.DRAFT:
        nearest = suggestion(name, (usable.name for usable in usable_capabilities(snapshot, caller)))
        message = f"There is no capability named '{printable(name)}'{nearest or '.'}"
        raise Refusal(404, Failure("no_such_capability", message, "Use a name from /v1/tools.", "gate"))
    return capability


def _check_params(snapshot: Snapshot, capability: CapabilityEntry, decision: Decision, request: CallRequest) -> None:
    problems = capability.params_schema.problems(request.params) or [
        problem
        for route in decision.routes
        for problem in snapshot.services[route.service].adapter.check_params(route.endpoint, request.params)
    ]
    if problems:
        named = (problem if problem.field else problem.under("params") for problem in dict.fromkeys(problems))
        hint = "Correct the parameters and call again. Ask the user for values you do not have."
        raise Refusal(422, bad_input("invalid_params", "validation", hint, named))


def _dry_run(call: Call, caller: Caller, request: CallRequest, decision: Decision) -> Answer:
    if duplicate := admission.open_duplicate(call):
        raise admission.duplicate_refusal(duplicate)
    history.record_dry_run(caller, request, call.service, decision.reasons)
    meta = {"service": call.service, "dry_run": True, "reasons": decision.reasons}
    return Answer(envelope_without_call(request, Status.SHADOWED.value, None, **meta))


def _commit(call: Call, caller: Caller, request: CallRequest) -> Call:
    try:
        return admission.commit(call, caller, request)
    except DatabaseError as error:
        logger.error("A call could not be recorded, so it was not made: %s", error)
        # A commit whose confirmation was lost may still have happened, and the sweeper would then run the call.
        raise store_unavailable(side_effect="unknown" if call.is_write else "none") from None


def store_unavailable(side_effect: str = "none") -> Refusal:
    failure = Failure(
        "store_unavailable",
        "Agent-Reach cannot use its database, and does nothing unrecorded.",
        "Send the same request again shortly, with the same request_id.",
        "gate",
        "system",
        retryable=True,
        side_effect=side_effect,
        extra={"retry_after_ms": 2000},
    )
    return Refusal(503, failure)
