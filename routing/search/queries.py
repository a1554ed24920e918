"""An agent's searches and routings. Every entrance comes here, so each is limited and recorded alike."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from django.conf import settings

from audit.history import entries
from audit.models import Entry
from reach_base.redaction.secrets import MASK
from reach_base.redaction.summaries import without_stated_secret
from reach_base.store import group_commit
from registry.snapshot import CapabilityEntry, Snapshot
from routing.calls import history
from routing.calls.errors import Refusal
from routing.calls.gate import capacity
from routing.policy.caller import Caller
from routing.search import llm
from routing.search.findings import MAX_RESULTS, Finding, Verdict, choose, find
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
