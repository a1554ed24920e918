"""From a request in words to a call through the gate. Only reads run; a write comes back as a proposal."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from reach_base.problems import Problem
from reach_base.schemas import declared_names
from registry.snapshot import CapabilityEntry, Snapshot
from routing.calls import gate
from routing.calls.envelope import Envelope, envelope_without_call
from routing.calls.errors import Failure, bad_input
from routing.calls.request import CallRequest
from routing.calls.sensitive import marked_schemas
from routing.calls.states import Status
from routing.policy.caller import Caller
from routing.search import parameters
from routing.search.findings import Finding, Reason, Verdict
from routing.search.listing import permitted
from routing.search.queries import Query, route
from routing.search.ranking.scores import CONSIDERED

# Gives the registry and the caller as they are now.
Authenticate = Callable[[], tuple[Snapshot, Caller]]

PROPOSED = "proposed"
# Another read may stand in if the lower of the two scores is at least this share of the higher.
CLOSE = 0.7

_CANNOT = "Tell the user that this cannot be done."
_NOT_ROUTED = {
    Verdict.NO_FIT: Failure("no_fit", "No tool fits this request.", _CANNOT, "route"),
    Reason.CHANGE_NOT_OFFERED: Failure(
        "no_fit", "The request asks to change something, and no granted tool changes it.", _CANNOT, "route"
    ),
    Reason.LOOKUP_NOT_OFFERED: Failure(
        "no_fit", "The request asks about something, and no granted tool looks it up.", _CANNOT, "route"
    ),
    Reason.PROHIBITION: Failure(
        "no_fit", "The request only says what not to do.", "Nothing was done, and no call is needed.", "route"
    ),
    Verdict.UNSURE: Failure(
        "ambiguous",
        "It is not clear which tool is meant.",
        "Call one of route.candidates by name, or ask the user what they mean.",
        "route",
    ),
}


@dataclass(frozen=True)
class Asked:
    finding: Finding
    # The call that was made or is proposed. Without a choice, it names no capability.
    request: CallRequest
    answer: gate.Answer


def ask(authenticate: Authenticate, query: Query, request: CallRequest) -> Asked:
    """Choose a tool, fill in its parameters, and call or propose it.

    `request` has all but the capability. Raises a `Refusal` that is already in the history.
    """
    finding = route(*authenticate(), query, "ask")
    if (tool := finding.choice) is None:
        return Asked(finding, request, _not_called(request, _NOT_ROUTED[finding.reason or finding.verdict]))
    params = parameters.fill(
        tool, query.text, request.params, finding.triggered.get(tool.name, {}), finding.wanted_text
    )
    request = replace(request, capability=tool.name, params=params)
    if names := parameters.missing(tool, params):
        problems = [Problem(name, "is required, and the request does not give it") for name in names]
        failure = bad_input("missing_params", "validation", "Ask the user, then send them in params.", problems)
        return Asked(finding, request, _not_called(request, failure))
    # A language model takes seconds, in which a key may be revoked or the tool made a write.
    snapshot, caller = authenticate()
    now = snapshot.capabilities.get(tool.name, tool)
    if now.is_read and tool.is_read:
        return Asked(finding, request, gate.submit(snapshot, caller, request))
    checked = gate.submit(snapshot, caller, replace(request, dry_run=True, request_id="")).envelope
    return Asked(finding, request, gate.Answer(checked if checked["error"] else checked | {"status": PROPOSED}))


def with_fallback(asked: Asked, authenticate: Authenticate, query: Query, outcome: Envelope) -> Envelope:
    """If the read failed through no fault of the request, the result of the next tool that could answer it."""
    error = outcome["error"]
    if outcome["status"] != Status.FAILED or not outcome["task_id"] or error["kind"] != "system":
        return outcome
    (snapshot, caller), (first, *others) = authenticate(), asked.finding.candidates[:CONSIDERED]
    usable = {tool.name: tool for tool in permitted(snapshot, caller, query.tags).tools}
    close = (usable.get(each.tool.name) for each in others if _are_close(each.score, first.score))
    if not (
        other := next((tool for tool in close if tool and _can_stand_in(tool, first.tool, asked.request.params)), None)
    ):
        return outcome
    primary = {"input_schema": marked_schemas(first.tool).get("input_schema")}
    request = replace(
        asked.request, capability=other.name, request_id="", fallback_for=outcome["task_id"], primary=primary
    )
    if (envelope := gate.submit(snapshot, caller, request).envelope)["status"] != Status.SUCCESS:
        return outcome
    marks = {"degraded": True, "degraded_because": error["code"], "fallback": other.name}
    return envelope | {"request_id": outcome["request_id"], "meta": envelope["meta"] | marks}


def _are_close(*scores: float) -> bool:
    """Whether scores are near enough for one tool to replace the other.

    A trigger or the language model can choose a tool that scored far below one which means something else.
    """
    return min(scores) >= CLOSE * max(scores) > 0


def _can_stand_in(other: CapabilityEntry, tool: CapabilityEntry, params: Mapping[str, Any]) -> bool:
    """Whether a read takes every parameter, so that it answers no wider question, and promises the same result."""
    takes_them = set(params) <= set(declared_names(other.input_schema)) and not other.params_schema.problems(params)
    return other.is_read and takes_them and tool.shown_schema in (None, other.shown_schema)


def _not_called(request: CallRequest, failure: Failure) -> gate.Answer:
    name = request.capability or None
    return gate.Answer(envelope_without_call(request, Status.FAILED.value, failure.as_json(), tool_name=name))
