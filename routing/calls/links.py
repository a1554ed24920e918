"""Reading a resource that a tool's result links to.

That is a call of its own, to `READ_RESOURCE`, and needs no grant. It is allowed to the agent and end user who got the
link, for as long as the call that gave it would still be allowed. It goes to the same service with the same credential.
"""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

from reach_base.deadline import paced
from reach_base.schemas import Schema, object_schema
from registry.adapters.base import READ_LINK
from registry.models import Action
from registry.snapshot import CapabilityEntry, RouteEntry, Snapshot, definition_digest
from registry.snapshot.capabilities import READ_RESOURCE
from registry.snapshot.flows import PLAN
from routing.calls.errors import Failure, Refusal, bad_input, changed, forbidden
from routing.calls.models import Call, steps_of
from routing.calls.states import Status
from routing.calls.visibility import calls_of, find_call
from routing.policy.access import caller_denial, decide, workflow_denial
from routing.policy.caller import Caller, Decision
from routing.policy.rules import judge_again

INPUT_SCHEMA = object_schema(
    {
        "task_id": {"type": "string", "maxLength": 200, "description": "Of the call whose result has the link."},
        "uri": {"type": "string", "description": "The link's uri, exactly as it was given."},
    },
    "task_id",
    "uri",
)
_VALIDATOR = Schema(INPUT_SCHEMA)
_NO_SUCH_LINK = Failure(
    "no_such_link",
    "That task's result has no link with this uri.",
    "Give the uri of a resource_link, with the task_id of the call that returned it.",
    "gate",
)
# A resource has its own shape, so of the tool's shaping only the masks apply, and the new names that those use.
_NOT_THE_TOOLS: dict[str, Any] = {
    **dict.fromkeys(("output_schema", "fallback", "adaptive_timeout", "retry_later_sec", "cost")),
    "summary_fields": [],
    "summary_template": "",
    "idempotent": False,
    "requires_approval": False,
}


def link_digest(uri: str) -> str:
    """What a call's outcome keeps of each link. The URI itself may hold what a mask has hidden."""
    return sha256(uri.encode(errors="replace")).hexdigest()[:32]


def link_access(snapshot: Snapshot, caller: Caller, params: dict[str, Any]) -> tuple[CapabilityEntry, Decision]:
    """Give the capability that reads this link, and the decision that allows it. Raises a `Refusal`."""
    if denial := caller_denial(caller):
        raise forbidden(denial)
    if problems := _VALIDATOR.problems(params):
        raise Refusal(422, bad_input("invalid_params", "validation", _NO_SUCH_LINK.hint, problems))
    own_calls = calls_of(caller).filter(user=caller.user.id if caller.user else "")
    heard, uri = find_call(own_calls, params["task_id"]), params["uri"]
    # A link that a mask or a choice of fields has kept from the caller was never theirs.
    shown = heard.status == Status.SUCCESS and _has_text(heard.full_result, uri)
    if not (shown and (calls := next(_sources(heard, link_digest(uri)), None))):
        raise Refusal(404, _NO_SUCH_LINK)
    tools = tuple(_tool_of(snapshot, call) for call in calls if call.capability != PLAN)
    source, tool = calls[-1], tools[-1]
    if definition_digest(snapshot, tool) != source.definition:
        raise Refusal(409, changed(tool.name))
    if denial := workflow_denial(snapshot, caller, (each.name for each in tools if each.flow)):
        raise forbidden(denial)
    decision = _decision(snapshot, caller, source, tool)
    route = RouteEntry(source.route, source.service, READ_LINK, {}, deletes=False)
    masks = [mask for each in tools for mask in each.mask or ()]
    reader = replace(tool, name=READ_RESOURCE, action=Action.READ.value, input_schema=INPUT_SCHEMA, **_NOT_THE_TOOLS)
    reasons = [*decision.reasons, f"a link from {tool.name}, in task {source.task_id}"]
    return replace(reader, mask=masks, routes=(route,), links_of=tools), Decision(reasons, (route,), risk=decision.risk)


def _sources(call: Call, digest: str) -> Iterator[list[Call]]:
    """Find the call to which a service gave the link: this one, a step of it or its fallback. Yields the way there.

    Text that only looks like a link, such as an argument that a tool repeats, has no source.
    """
    if digest in call.outcome.get("links", ()):
        yield [call]
    fallback = call.outcome.get("meta", {}).get("fallback_task_id")
    inner = steps_of(call.task_id) if call.is_run else Call.objects.filter(pk=fallback) if fallback else ()
    for each in inner:
        yield from ([call, *way] for way in _sources(each, digest))


def _tool_of(snapshot: Snapshot, call: Call) -> CapabilityEntry:
    if (tool := snapshot.capabilities.get(call.capability)) is None:
        raise Refusal(409, changed(call.capability))
    return tool


def _decision(snapshot: Snapshot, caller: Caller, source: Call, tool: CapabilityEntry) -> Decision:
    """Judge the call that gave the link again. Its approval, if it had one, covers its links."""
    if (decision := decide(snapshot, caller, tool)).routes:
        decision = judge_again(snapshot, caller, tool, decision, source.request)
    if not decision.routes:
        raise forbidden(decision)
    if all(route.position != source.route for route in decision.routes):
        raise forbidden(Decision([f"the route to {source.service} is no longer allowed"], code="not_granted"))
    if decision.holds and not source.request.get("approval", {}).get("approvers"):
        reasons = [f"{tool.name} now needs approval: {hold}" for hold in decision.holds]
        raise forbidden(Decision(reasons, code="approval_required"))
    return decision


def _has_text(value: Any, text: str) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == text or any(_has_text(part, text) for part in paced(parts))
