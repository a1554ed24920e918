"""What a request finds among a caller's tools: by the owners' triggers first, and then by ranking."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from django.conf import settings

from reach_base.text.triggers import Request
from registry.snapshot import CapabilityEntry
from routing.search.confidence import chances
from routing.search.index import View, view_of
from routing.search.listing import Permitted
from routing.search.query import MAX_RESULTS
from routing.search.ranking import Candidate, Ranking, rank

logger = logging.getLogger(__name__)

# For all patterns together, should many of them backtrack.
TRIGGER_SECONDS = 0.5
# A tool is left out of a shortlist if it scores below the first figure, or below the second and far behind the best.
HOPELESS, WEAK, FAR_BEHIND = 0.1, 0.25, 0.3

# The tools whose triggers matched, each with what its pattern's groups caught.
Triggered = dict[str, dict[str, str]]


class Verdict(StrEnum):
    CHOSEN = "chosen"
    UNSURE = "unsure"
    NO_FIT = "no_fit"


class Reason(StrEnum):
    """Why nothing fits, although some tool may sound as if it did."""

    CHANGE_NOT_OFFERED = "change_not_offered"
    LOOKUP_NOT_OFFERED = "lookup_not_offered"
    PROHIBITION = "prohibition"


@dataclass(frozen=True)
class Finding:
    view: View
    # Best first, without those that are clearly irrelevant.
    candidates: list[Candidate]
    verdict: Verdict
    # That the first candidate is the right one.
    confidence: float
    # `rule`, `hybrid`, `lexical` or `llm`.
    strategy: str
    triggered: Triggered
    # The request, without what it forbids.
    wanted_text: str
    # The candidates before any was ruled out by what the request asks for.
    nearest: list[Candidate]
    reason: Reason | None = None

    @property
    def choice(self) -> CapabilityEntry | None:
        return self.candidates[0].tool if self.verdict == Verdict.CHOSEN else None


def find(permitted: Permitted, text: str, limit: int = MAX_RESULTS) -> Finding:
    """The tools that have to do with a request. This is a shortlist for a model, which reads the request itself."""
    view = view_of(permitted)
    triggered = {text.strip(): {}} if text.strip() in view.places else triggered_by(permitted, text)
    return judged(view, rank(view, text, triggered), triggered, text, limit=limit)


def judged(
    view: View,
    ranking: Ranking,
    triggered: Triggered,
    text: str,
    rivals: Sequence[Candidate] = (),
    limit: int = MAX_RESULTS,
) -> Finding:
    """`rivals` cannot be chosen, and still lower the confidence in those that can."""
    first = [each for each in ranking.candidates if each.tool.name in triggered]
    others = [each for each in relevant(ranking) if each.tool.name not in triggered]
    # Between several triggers, ranking decides.
    contenders = first or [*ranking.candidates, *rivals]
    confidence, fit = (1.0, 1.0) if len(first) == 1 else chances(replace(ranking, candidates=contenders))
    candidates = [*first, *others][:limit]
    if not candidates or (not first and fit < settings.REACH_ROUTE_FIT):
        verdict = Verdict.NO_FIT
    else:
        verdict = Verdict.CHOSEN if confidence >= settings.REACH_ROUTE_CONFIDENCE else Verdict.UNSURE
    strategy = "rule" if first else "hybrid" if ranking.hybrid else "lexical"
    return Finding(view, candidates, verdict, confidence if candidates else 0, strategy, triggered, text, candidates)


def triggered_by(permitted: Permitted, text: str) -> Triggered:
    request, until = Request(text), time.monotonic() + TRIGGER_SECONDS
    found: Triggered = {}
    for tool in permitted.with_triggers:
        for trigger in tool.triggers:
            if "pattern" in trigger and time.monotonic() > until:
                continue
            try:
                if (groups := request.match(trigger)) is not None:
                    found[tool.name] = groups | found.get(tool.name, {})
            except TimeoutError:
                logger.warning("A trigger of %s takes too long to match, and was passed over", tool.name)
    return found


def relevant(ranking: Ranking) -> list[Candidate]:
    """Without a model, every tool that shares a word is kept, as nothing says that it is irrelevant."""
    if not ranking.hybrid or not ranking.candidates:
        return ranking.candidates
    least = max(HOPELESS, min(WEAK, ranking.candidates[0].score - FAR_BEHIND))
    return [each for each in ranking.candidates if each.score >= least]
