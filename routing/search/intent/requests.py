"""Splits a request into clauses, and sums up what they ask for and forbid."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from routing.search.intent import chinese, english
from routing.search.intent.verbs import Act, Clause
from routing.search.terms import terms

# An apostrophe opens a quotation only at the start of a word, and closes one only at the end.
_QUOTED = re.compile(
    r""""[^"]*"|“[^“”]*”|「[^「」]*」|『[^『』]*』|《[^《》]*》|`[^`]*`"""
    r"""|(?<![A-Za-z0-9])['‘](?:[^'‘’]|(?<=[A-Za-z])['’](?=[A-Za-z]))*+['’](?![A-Za-z0-9])"""
)
# The text of a message or note, given without quotation marks.
_DICTATED = re.compile(
    r"(?:\b(?:saying|that says|which says|stating)\b|\b(?:note|comment|message|subject|body|text) ?:"
    r"|(?:备注|留言|内容)[:是为]|(?:告诉|通知)(?:客户|用户|他|她)说?)(?P<text>(?:[^.!?。\n]|\.(?! ))+)",
    re.IGNORECASE,
)
_BOUNDARY = re.compile(
    r"([!?;。\n]+|\.(?!\S)|[,:](?![0-9])|(?<![0-9])[,:]|\s[-\u2013]+\s|\u2014+"
    r"|\b(?:(?<!ahead )and|but|then|so|or(?! not))\b|(?=\b(?:without|instead of|rather than|do not|don't|dont)\b)"
    r"|(?<=\S )(?=please \w)|但是?|然后|并且|(?<!合)并|而是|(?=而不是)|顺便|同时)",
    re.IGNORECASE,
)
# A piece that ends like this is not a clause yet: "can you | please refund it", "I | don't want it".
_UNFINISHED = re.compile(r"\b(?:i|we|you|they|why|that|which|who)\s*$", re.IGNORECASE)
_STARTS_ANEW = re.compile(r"\s*(?:just|please|only|simply|can|could|i|we)\b|.*\binstead\b", re.IGNORECASE)
_INDIRECT_QUESTION = re.compile(r"\b(?:if|whether|how|why|when)\b", re.IGNORECASE)
_FORBIDDING = (Act.PROHIBITION, Act.RETRACTION)
_ASKING_FOR_CHANGE = (Act.CHANGE, Act.WISH, Act.SEND_ME)


@dataclass(frozen=True)
class Intent:
    """What a whole request asks for, asks about and forbids."""

    # The request without what it forbids. Tools are ranked against this, and values are taken from it.
    text: str
    asks_for_change: bool
    asks_for_information: bool
    # It only says what not to do.
    only_forbids: bool
    # It speaks of a change, and may or may not be asking for it.
    is_unclear: bool
    # The kinds of change that it asks for outright.
    demanded: frozenset[str]
    # Those, and the ones that it wishes for.
    wanted: frozenset[str]
    # Those, and the ones in clauses that could not be read.
    mentioned: frozenset[str]
    # Forbidden, or said to be done already.
    unwanted: frozenset[str]
    asked_about: frozenset[str]
    # The kinds of change that it wants called off.
    undone: frozenset[str]
    unknown_verbs: frozenset[str]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))


class _Part(NamedTuple):
    start: int
    end: int
    clause: Clause


def read_intent(request: str) -> Intent:
    text = _same_length_fold(request)
    parts = _with_retractions(list(_parts(_without_quotations(text))))
    if all(part.clause.act is Act.OTHER and not part.clause.changes for part in parts) and _QUOTED.search(text):
        # The quotation is all that there is to go by: 'The customer wrote "do not refund it"'.
        parts = _with_retractions(list(_parts(_QUOTED.sub(lambda found: f";{found[0][1:-1]};", text))))
    clauses = [part.clause for part in parts]
    acts = {clause.act for clause in clauses}

    def changes(*of: Act) -> frozenset[str]:
        return frozenset(kind for clause in clauses if clause.act in of for kind in clause.changes)

    wanted = changes(*_ASKING_FOR_CHANGE)
    asks_for_change = not acts.isdisjoint(_ASKING_FOR_CHANGE)
    asks_for_information = not acts.isdisjoint((Act.QUESTION, Act.LOOKUP, Act.SEND_ME))
    only_forbids = not acts.isdisjoint(_FORBIDDING) and not asks_for_change and not asks_for_information
    return Intent(
        text=request if only_forbids else _without_prohibitions(request, parts),
        asks_for_change=asks_for_change,
        asks_for_information=asks_for_information,
        only_forbids=only_forbids,
        is_unclear=Act.UNCLEAR in acts and not asks_for_change,
        demanded=changes(Act.CHANGE),
        wanted=wanted,
        mentioned=wanted | changes(Act.OTHER, Act.UNCLEAR),
        unwanted=changes(Act.PROHIBITION, Act.REPORT) - wanted,
        asked_about=changes(Act.QUESTION, Act.LOOKUP),
        undone=frozenset(kind for clause in clauses for kind in clause.undone),
        unknown_verbs=frozenset(clause.unknown_verb for clause in clauses if clause.unknown_verb),
    )


def _same_length_fold(text: str) -> str:
    """Lower the case and make punctuation plain. Each character keeps its place, so clauses can be cut out later."""
    folded = (unicodedata.normalize("NFKC", character).lower() for character in text)
    plain = "".join(each if len(each) == 1 else " " for each in folded)
    return re.sub(r"(?<=[a-z])’(?=[a-z])", "'", plain)


def _without_quotations(text: str) -> str:
    """Blank out quoted and dictated words, which are a value and say nothing about what to do."""
    text = _QUOTED.sub(lambda found: "x".center(len(found[0])), text)
    return _DICTATED.sub(lambda found: found[0][: -len(found["text"])].ljust(len(found[0])), text)


def _pieces(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Each clause's start and end, with the marks or joining words before and after it."""
    start, before = 0, ""
    for found in _BOUNDARY.finditer(text):
        piece = text[start : found.start()]
        if not found[0] and _UNFINISHED.search(piece[-12:]):
            continue
        if piece.strip():
            yield start, found.start(), before, found[0]
            before = ""
        start, before = found.end(), before + found[0]
    if text[start:].strip():
        yield start, len(text), before, ""


def _parts(text: str) -> Iterator[_Part]:
    """Read each clause. One that is joined to a prohibition or a question becomes a part of that."""
    previous, previous_text = Clause(Act.OTHER), ""
    for start, end, before, after in _pieces(text):
        piece = text[start:end]
        language = chinese if chinese.HAN.search(piece) else english
        clause = language.read_clause(piece, has_question_mark="?" in after)
        # "Don't cancel or refund it", "don't cancel, refund or delete it", "did you cancel and refund it?"
        is_listed = after == "or" or (after == "," and len(piece.split()) == 1 and language is english)
        is_joined = before in ("and", "并") or before.endswith("or") or (before == "," and is_listed)
        is_governed = previous.act in (*_FORBIDDING, Act.QUESTION) or (
            previous.act is Act.LOOKUP and _INDIRECT_QUESTION.search(previous_text)
        )
        if is_joined and is_governed and clause.act is not Act.PROHIBITION and not _STARTS_ANEW.match(piece):
            clause = replace(clause, act=previous.act, unknown_verb="")
        else:
            previous_text = piece
        yield _Part(start, end, clause)
        previous = clause


def _with_retractions(parts: list[_Part]) -> list[_Part]:
    """A bare "don't" forbids the changes before it, or with none, the one that it is parted from by an aside.

    "Refund it. No, don't." and "Do not, whatever happens, refund it."
    """
    changes: list[int] = []
    forbidden: set[int] = set()
    retracted_at = None
    for place, part in enumerate(parts):
        if part.clause.act is Act.RETRACTION:
            forbidden.update(changes)
            retracted_at, changes = None if changes else place, []
        elif part.clause.act in _ASKING_FOR_CHANGE:
            if retracted_at == place - 2:
                forbidden.add(place)
            changes.append(place)
    return [
        part._replace(clause=replace(part.clause, act=Act.PROHIBITION)) if place in forbidden else part
        for place, part in enumerate(parts)
    ]


def _without_prohibitions(request: str, parts: list[_Part]) -> str:
    """Cut out what is forbidden. Its object stays if the next clause needs it: "don't cancel A1001, refund it"."""
    kept, at = [], 0
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        if part.clause.act is Act.PROHIBITION:
            kept.append(request[at : part.start])
            at = part.end
            if following and _needs_object(following.clause, part.clause):
                kept.append(_object_of(request[part.start : part.end]))
    return " ".join([*kept, request[at:]])


def _needs_object(clause: Clause, prohibition: Clause) -> bool:
    return clause.refers_back and clause.act is not Act.PROHIBITION and not clause.changes & prohibition.changes


def _object_of(prohibition: str) -> str:
    language = chinese if chinese.HAN.search(prohibition) else english
    return language.without_prohibition(prohibition)
