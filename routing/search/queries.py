"""What an agent asks in words: a search, a choice of tool, or a call of it. Only reads run; a write is proposed.

Every entrance comes here, so each is limited and recorded alike.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from django.conf import settings

from audit.history import entries
from audit.models import Entry
from reach_base.problems import Problem
from reach_base.redaction.secrets import MASK
from reach_base.redaction.summaries import without_stated_secret
from reach_base.schemas import declared_names
from reach_base.store import group_commit
from registry.snapshot import CapabilityEntry, Snapshot
from routing.calls import gate, history
from routing.calls.envelope import Envelope, envelope_without_call
from routing.calls.errors import Failure, Refusal, bad_input
from routing.calls.gate import capacity
from routing.calls.request import CallRequest
from routing.calls.sensitive import marked_schemas
from routing.calls.states import Status
from routing.policy.caller import Caller
from routing.search import llm, parameters
from routing.search.findings import MAX_RESULTS, Finding, Reason, Verdict, choose, find
from routing.search.listing import Permitted, permitted
from routing.search.ranking.scores import CONSIDERED, Candidate

MAX_QUERY_LENGTH = 4000

# A request that ranks a tool this high may well hold that tool's parameters.
LIKELY_MEANT = 3


@dataclass(frozen=True)
class Query:
    """A request in words, whichever entrance it came by."""

    text: str
    tags: Collection[str] = ()
    limit: int = MAX_RESULTS
    trace_id: str = ""
    context: dict[str, Any] = field(default_factory=dict)


def split_tags(text: str) -> list[str]:
    return [tag.strip() for tag in text.split(",") if tag.strip()]


def search_tools(snapshot: Snapshot, caller: Caller, query: Query) -> list[CapabilityEntry]:
    """The best tools for a request, best first. Raises a `Refusal` that is already in the history."""
    with _admitted(snapshot, caller, query, "tools") as search:
        finding = find(search.permitted, query.text)
        shown = finding.candidates[: query.limit]
        search.record(finding, shown)
    return [each.tool for each in shown]


def route(snapshot: Snapshot, caller: Caller, query: Query, via: str = "route") -> Finding:
    """Choose the tool for a request. Raises a `Refusal` that is already in the history."""
    with _admitted(snapshot, caller, query, via) as search:
        finding = break_tie(choose(search.permitted, query.text), query.text)
        search.record(finding, (finding.candidates or finding.nearest)[:CONSIDERED])
    return finding


def break_tie(finding: Finding, text: str) -> Finding:
    """Let the language model, if there is one, decide a close call. If it fails, the ranking's answer stands."""
    if finding.verdict != Verdict.UNSURE or not llm.is_set():
        return finding
    offered = finding.candidates[: min(len(finding.triggered) or CONSIDERED, CONSIDERED)]
    with suppress(llm.NoAnswer):
        name = llm.choose(text, [each.tool for each in offered])
        chosen_first = sorted(finding.candidates, key=lambda each: each.tool.name != name)
        # Its confidence has not been measured, so a choice claims only the least that a choice needs.
        verdict, confidence = (Verdict.CHOSEN, settings.REACH_ROUTE_CONFIDENCE) if name else (Verdict.NO_FIT, 0)
        return replace(finding, candidates=chosen_first, verdict=verdict, confidence=confidence, strategy="llm")
    return finding


@dataclass(frozen=True)
class _Search:
    caller: Caller
    query: Query
    via: str
    permitted: Permitted
    started: float

    def record(self, finding: Finding, shown: list[Candidate]) -> None:
        """Write the search's history entry, without the request's text if that may hold a secret."""
        # Nothing says which words of a request are the values of a sensitive parameter.
        likely = [*finding.candidates[:LIKELY_MEANT], *finding.nearest[:LIKELY_MEANT]]
        is_sensitive = any(each.document.takes_secrets for each in likely)
        is_routed = self.via != "tools"
        detail: dict[str, Any] = {
            "via": self.via,
            "strategy": finding.strategy,
            "confidence_percent": round(100 * finding.confidence),
            "candidates": [each.tool.name for each in shown],
            "shown_tokens": 0 if is_routed else sum(each.document.tokens for each in shown),
            "whole_list_tokens": 0 if is_routed else finding.view.tokens,
        }
        whose: dict[str, Any] = history.context_fields(self.query.context)
        entry = entries.prepare(
            Entry.Kind.SEARCH,
            agent=self.caller.agent.name,
            capability=finding.choice.name if is_routed and finding.choice else "",
            status=finding.verdict.value if is_routed or finding.verdict == Verdict.NO_FIT else "found",
            trace_id=self.query.trace_id,
            duration_ms=round(1000 * (time.monotonic() - self.started)),
            detail=detail,
            summary={"query": MASK if is_sensitive else without_stated_secret(self.query.text)},
            **whose,
        )
        group_commit.commit(entries.inserting(entry))


@contextmanager
def _admitted(snapshot: Snapshot, caller: Caller, query: Query, via: str) -> Iterator[_Search]:
    """Hold a slot for a search, within the agent's rate limit. A refusal is recorded."""
    started = time.monotonic()
    try:
        tools = permitted(snapshot, caller, query.tags)
        with capacity.search_slot(caller):
            yield _Search(caller, query, via, tools, started)
    except Refusal as refusal:
        history.refused(refusal, caller)
        raise


# Gives the registry and the caller as they are now.
Authenticate = Callable[[], tuple[Snapshot, Caller]]

PROPOSED = "proposed"
# Another read may stand in if the lower of the two scores is at least this share of the higher.
CLOSE = 0.7

_CANNOT = "Tell the user that this cannot be done."
_NOT_NEEDED = "Nothing was done, and no call is needed."
_CLARIFY = "Call one of route.candidates by name, or ask the user what they mean."
# The message and hint for each way in which no tool is chosen.
_NOT_ROUTED = {
    Verdict.NO_FIT: ("No tool fits this request.", _CANNOT),
    Reason.CHANGE_NOT_OFFERED: ("The request asks to change something, and no granted tool changes it.", _CANNOT),
    Reason.LOOKUP_NOT_OFFERED: ("The request asks about something, and no granted tool looks it up.", _CANNOT),
    Reason.PROHIBITION: ("The request only says what not to do.", _NOT_NEEDED),
    Verdict.UNSURE: ("It is not clear which tool is meant.", _CLARIFY),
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
        message, hint = _NOT_ROUTED[why := finding.reason or finding.verdict]
        failure = Failure("ambiguous" if why == Verdict.UNSURE else "no_fit", message, hint, "route")
        return Asked(finding, request, _not_called(request, failure))
    groups = finding.triggered.get(tool.name, {})
    params = parameters.fill(tool, query.text, request.params, groups, finding.wanted_text)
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
    other = next((tool for tool in close if tool and _can_stand_in(tool, first.tool, asked.request.params)), None)
    if other is None:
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
