"""Chooses the tool for a request, from those that do what it asks for.

Ranking alone takes "do not refund it" and "was it refunded?" for requests to refund, since they use the same words.
"""

from dataclasses import replace

from routing.search.finding import Finding, Reason, Verdict, find, judged, triggered_by
from routing.search.index import view_of
from routing.search.intent.requests import Intent, read_intent
from routing.search.intent.tools import Suitability, shared_things, suitability
from routing.search.listing import Permitted
from routing.search.ranking import Candidate, rank

# For a write that a request speaks of without plainly asking for it.
UNCLEAR_CONFIDENCE = 0.5


def choose(permitted: Permitted, text: str) -> Finding:
    """Like `find`, without the tools that the request rules out. No trigger or language model brings one back."""
    view = view_of(permitted)
    if text.strip() in view.places:
        return find(permitted, text)
    intent = read_intent(text)
    triggered = triggered_by(permitted, intent.text)
    ranking = rank(view, intent.text, triggered)
    nearest = judged(view, ranking, triggered, intent.text).candidates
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
    finding = judged(view, replace(ranking, candidates=left), triggered, intent.text, rivals)
    if intent.is_unclear and finding.choice and not left[0].document.purpose.gives_information:
        finding = replace(finding, verdict=Verdict.UNSURE, confidence=min(finding.confidence, UNCLEAR_CONFIDENCE))
    is_best_ruled_out = bool(nearest) and suits[nearest[0].tool.name] is Suitability.RULED_OUT
    return replace(
        finding,
        reason=_reason(intent, is_best_ruled_out) if finding.verdict == Verdict.NO_FIT else None,
        # What is forbidden may hold a secret too.
        nearest=nearest if intent.text == text else find(permitted, text).candidates,
    )


def _lacks_change(intent: Intent, candidates: list[Candidate]) -> bool:
    """For "check the order and cancel it", a lookup alone would report success with the order not cancelled."""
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
    lifted = {
        each.tool.name: Candidate(each.document, each.score + lift, write.words, write.meaning) for each in lookups
    }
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
