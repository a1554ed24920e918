"""What a request finds among a caller's tools: by the owners' triggers first, and then by ranking.

`find` gives a shortlist. `choose` also reads what the request asks for, since ranking alone takes "do not refund it"
and "was it refunded?" for requests to refund.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from django.conf import settings

from reach_base.text.triggers import Request
from registry.snapshot import CapabilityEntry
from routing.search.intent.requests import Intent, read_intent
from routing.search.intent.tools import Suitability, shared_things, suitability
from routing.search.listing import Permitted
from routing.search.ranking.index import View, view_of
from routing.search.ranking.scores import Candidate, Ranking, chances, rank

logger = logging.getLogger(__name__)

# Models choose badly among many more.
MAX_RESULTS = 12
# For all patterns together, should many of them backtrack.
TRIGGER_SECONDS = 0.5
# A tool is left out of a shortlist if it scores below the first figure, or below the second and far behind the best.
HOPELESS, WEAK, FAR_BEHIND = 0.1, 0.25, 0.3

# The tools whose triggers matched, each with what its pattern's groups caught.
Triggered = dict[str, dict[str, str]]

# For a write that a request speaks of without plainly asking for it.
UNCLEAR_CONFIDENCE = 0.5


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
    """The candidates for a request, and whether the first is sure enough to be chosen."""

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
    triggered = {text.strip(): {}} if text.strip() in view.places else _match_triggers(permitted, text)
    return _judge(view, rank(view, text, triggered), triggered, text, limit=limit)


def _judge(
    view: View,
    ranking: Ranking,
    triggered: Triggered,
    text: str,
    rivals: Sequence[Candidate] = (),
    limit: int = MAX_RESULTS,
) -> Finding:
    """Put triggered tools first, and give the verdict. `rivals` cannot be chosen, but still lower the confidence."""
    first = [each for each in ranking.candidates if each.tool.name in triggered]
    others = [each for each in _relevant(ranking) if each.tool.name not in triggered]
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


def _match_triggers(permitted: Permitted, text: str) -> Triggered:
    """The tools whose owners' triggers match the request."""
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


def _relevant(ranking: Ranking) -> list[Candidate]:
    """Drop the candidates that score far too low. Without a model, every tool that shares a word is kept."""
    if not ranking.hybrid or not ranking.candidates:
        return ranking.candidates
    least = max(HOPELESS, min(WEAK, ranking.candidates[0].score - FAR_BEHIND))
    return [each for each in ranking.candidates if each.score >= least]


def choose(permitted: Permitted, text: str) -> Finding:
    """Like `find`, without the tools that the request rules out. No trigger or language model brings one back."""
    view = view_of(permitted)
    if text.strip() in view.places:
        return find(permitted, text)
    intent = read_intent(text)
    triggered = _match_triggers(permitted, intent.text)
    ranking = rank(view, intent.text, triggered)
    nearest = _judge(view, ranking, triggered, intent.text).candidates
    suits = {
        each.tool.name: suitability(each.document.purpose, intent, is_triggered=each.tool.name in triggered)
        for each in ranking.candidates
    }
    left = [each for each in ranking.candidates if suits[each.tool.name] is not Suitability.RULED_OUT]
    rivals = [each for each in ranking.candidates if suits[each.tool.name] is Suitability.RULED_OUT]
    if _lacks_change(intent, [each for each in nearest if suits[each.tool.name] is not Suitability.RULED_OUT]):
        left = []
    left = _with_lookups_lifted(left, rivals, intent)
    # A tool does not become the right one because its rivals are wrong. It must do what is asked, to the thing named.
    if left and suits[left[0].tool.name] is Suitability.MATCHES:
        is_of_the_thing = shared_things(left[0].document.purpose, intent)
        rivals = [] if is_of_the_thing else [each for each in rivals if shared_things(each.document.purpose, intent)]
    triggered = {each.tool.name: triggered[each.tool.name] for each in left if each.tool.name in triggered}
    finding = _judge(view, replace(ranking, candidates=left), triggered, intent.text, rivals)
    if intent.is_unclear and finding.choice and not left[0].document.purpose.gives_information:
        finding = replace(finding, verdict=Verdict.UNSURE, confidence=min(finding.confidence, UNCLEAR_CONFIDENCE))
    is_best_ruled_out = bool(nearest) and suits[nearest[0].tool.name] is Suitability.RULED_OUT
    reason = _reason(intent, is_best_ruled_out) if finding.verdict == Verdict.NO_FIT else None
    # What is forbidden may hold a secret too.
    return replace(finding, reason=reason, nearest=nearest if intent.text == text else find(permitted, text).candidates)


def _lacks_change(intent: Intent, candidates: list[Candidate]) -> bool:
    """Whether a change is demanded and only lookups are left.

    For "check the order and cancel it", a lookup alone would report success with the order not cancelled.
    """
    purposes = [each.document.purpose for each in candidates]
    only_lookups = all(each.gives_information and not each.does & intent.wanted for each in purposes)
    return bool(intent.demanded and purposes) and only_lookups


def _with_lookups_lifted(candidates: list[Candidate], ruled_out: list[Candidate], intent: Intent) -> list[Candidate]:
    """If the request asks about a write, the lookups of the same thing move up to that write's score.

    The order's lookup answers "has the order been refunded?", although it says nothing of refunds.
    """
    write = next((each for each in ruled_out if each.document.purpose.does & intent.asked_about), None)
    if write is None:
        return candidates
    things = shared_things(write.document.purpose, intent)
    purposes = ((each, each.document.purpose) for each in candidates)
    lookups = [each for each, purpose in purposes if purpose.gives_information and things & purpose.subject]
    if not lookups or (lift := write.score - lookups[0].score) <= 0:
        return candidates
    evidence = {"words": write.words, "meaning": write.meaning}
    lifted = {each.tool.name: Candidate(each.document, each.score + lift, **evidence) for each in lookups}
    return sorted((lifted.get(each.tool.name, each) for each in candidates), key=lambda each: -each.score)


def _reason(intent: Intent, is_best_ruled_out: bool) -> Reason | None:
    if intent.only_forbids:
        return Reason.PROHIBITION
    if intent.demanded:
        return Reason.CHANGE_NOT_OFFERED
    if not is_best_ruled_out:
        return None
    if intent.asks_for_information:
        return Reason.LOOKUP_NOT_OFFERED
    return Reason.CHANGE_NOT_OFFERED if intent.asks_for_change else None
