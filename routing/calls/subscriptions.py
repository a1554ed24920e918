"""Subscriptions, each of which is a series of ordinary calls to one read."""

from contextlib import suppress
from dataclasses import replace

from reach_base import exact_json
from reach_base.ids import new_id
from registry.snapshot import Snapshot
from routing.calls import gate, history
from routing.calls.envelope import Envelope
from routing.calls.errors import Refusal
from routing.calls.feeds import Listener, is_feed
from routing.calls.gate.authentication import in_context
from routing.calls.gate.checks import authorize, converted
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.targets import Stopped, Target, with_credentials
from routing.policy.caller import Caller
from routing.resilience.routes import Paused, unpaused_routes


def call_again(snapshot: Snapshot, caller: Caller, request: CallRequest, listener: Listener) -> gate.Answer:
    """Make the subscription's next call."""
    request = _next_request(snapshot, request, listener)
    if request.listener is None:
        listener.close()
    return gate.submit(snapshot, caller, request)


def check_again(snapshot: Snapshot, caller: Caller, request: CallRequest, listener: Listener) -> None:
    """Make the gate's checks without a call. Raises a `Refusal` that is already in the history."""
    request = _next_request(snapshot, request, listener)
    try:
        request = converted(snapshot, caller, request)
        caller, context = in_context(snapshot, caller, request.context)
        request = replace(request, context=context)
        capability, decision = authorize(snapshot, caller, request)
    except Refusal as refusal:
        history.refused(refusal, caller, request)
        raise
    targets: dict[int, Target] = {}
    with suppress(Paused, Stopped):
        routes = unpaused_routes(snapshot, caller.agent.name, False, decision.routes)
        targets = with_credentials(snapshot, caller, capability, routes)
    listener.keep_only_for(targets.values())


def outcome_digest(envelope: Envelope) -> bytes:
    """Give a digest that differs when there is something new to tell, even in the part of a result that was cut."""
    result, error, meta = envelope["result"], envelope["error"], envelope["meta"]
    if "page_bytes" in meta and (call := Call.objects.filter(pk=envelope["task_id"]).first()):
        result = call.full_result
    return exact_json.digest([envelope["status"], result, error and error["code"], meta["degraded"]])


def _next_request(snapshot: Snapshot, request: CallRequest, listener: Listener) -> CallRequest:
    capability = snapshot.capabilities.get(request.capability)
    pushes = capability is not None and is_feed(snapshot, capability.routes[0])
    trace_id = request.trace_id if request.names_trace else new_id()
    return replace(request, subscribed=True, listener=listener if pushes else None, trace_id=trace_id)
