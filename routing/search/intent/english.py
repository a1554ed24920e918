"""Reads an English clause by how it begins: with a question word, a negation, or a verb."""

import re
from dataclasses import replace

from routing.search.intent import verbs
from routing.search.intent.verbs import CHANGE_VERBS, INFORMATION, Act, Clause, kinds_of, undone, words

_WORD = re.compile(r"[^\W_]+(?:[-_@.'][^\W_]+)*")
# Idioms, each with the plain words for it.
_IDIOMS = [
    (re.compile(rf"\b(?:{pattern})\b"), plain)
    for pattern, plain in {
        r"can'?t|cannot": "can not",
        r"won't": "will not",
        r"(do|does|did|is|are|was|were|has|have|had|should|would|could|must|need)n'?t": r"\1 not",
        r"(what|where|who|how|when|it|that|there)'?s": r"\1 is",
        r"(i|we)'(?:d|ll|ve|m|re)": r"\1",
        r"let'?s|let us": "please",
        r"(?:do not|never) (?:forget|hesitate|fail) (?:to|about)|(?:remember|be sure|feel free) to": "please",
        r"do not (?:worry|mind)|no (?:problem|worries|rush)|(?:if|or|why) not$|if so|if possible": "",
        r"(?:(?:i|we) (?:was |am |were )?)?wonder(?:ing)? (?:if|whether) you (?:could|can|would)": "can you",
        r"do you think you (?:could|can)|it ?(?:'d| would) be (?:great|good|nice) if you(?: could)?": "can you",
        r"if you (?:can|could|do not mind)|when you (?:can|get a chance)|as soon as possible": "",
        r"(?:is it|would it be) possible (?:for you )?to|any chance you (?:could|can)": "can you",
        r"(?:let|keep) (?:me|us) (?:know|see|posted|updated)|(?:update|remind) (?:me|us) (?:on|about|of)": "tell me",
        r"^update on|^any (?:updates?|news)|(?:pull|bring|call|add|sum|dig) up|dig out": "show",
        r"(?:pay|give|send|return)s? (?:\S+ ){0,3}money back|pays? (?:\S+ ){0,2}back": "refund",
        r"(?:my|his|her|their|our|the) money back": "a refund",
        r"call (?:\S+ )?off": "cancel",
        r"(?:turn|switch) (?:\S+ ){0,3}off": "disable",
        r"no one|nobody": "no",
        r"(?:drop|shoot)(?= (?:\S+ ){1,2}an? (?:email|message|line|note))": "send",
        r"get rid of": "delete",
        r"shut (?:\S+ )?down": "stop",
        r"checks? (?:me |us |him |her |them |a guest |the guest )?in": "register",
        r"sign (?:\S+ )?up|set up|fill (?:in|out)": "register",
        r"checks? ?out(?=$| (?:the |my |a )?(?:cart|basket|guest))": "buy",
        r"(?:hurry|speed) up": "expedite",
        r"leave (?:\S+ ){1,3}alone": "do not change",
        r"top up": "deposit",
        r"roll back": "undo",
        r"e-mail": "email",
        r"hold off(?: on)?|wait (?:before|with)|forget about|refrain from|avoid": "do not",
        r"instead of|rather than|under no circumstances|on no account": "do not",
    }.items()
]
_POLITE = re.compile(
    r"(?:(?:can|could|would|will|may) (?:you|u|someone|somebody)(?: mind| be able to| be so kind as to)?"
    r"|are you able to"
    r"|(?:can|could|may) (?:i|we)(?= please| get| have)|(?:i|we) (?:need|want|would like|like) you to"
    r"|you (?:should|must|can|may|need to|have to)|please|pls|plz|kindly|go ahead(?: and)?|make sure (?:to|you)"
    r"|(?:help|assist)(?: me| us)?(?: to| with| in)?|try to|proceed (?:to|with))(?: |$)"
)
_WISH = re.compile(
    r"(?:(?:i|we|he|she|they|(?:the |a |my )?(?:customer|client|user|buyer|guest)) )?"
    r"(?:(?:would|really|also|just|only|am) )*"
    r"(?:wants?|needs?|like|love|wish(?:es)?|wanna|(?:have|has|decided|asked|going)(?= to )"
    r"|asks? for|requests?|should|must)"
    r"(?: to)? "
)
_RETRACTION = re.compile(r"(?:no )?(?:do not(?: do (?:it|that|so))?|never mind|(?:forget|scratch) (?:it|that))")
_DOUBT = re.compile(r"(?:(?:i|we) )?(?:can not|(?:do |am |are )?not (?:know|sure|remember|understand|see))\b")
_NOT_ALLOWED = re.compile(
    r"\b(?:is|are) (?:forbidden|prohibited|unnecessary)$"
    r"|\b(?:not|no longer) (?:allowed|permitted|needed|necessary|required)$"
)
_FILLERS = words(
    """hi hello hey ok okay yes thanks so now then also just first next finally lastly additionally actually instead
    simply quickly immediately urgently fully partially permanently manually automatically again and but or nor only
    definitely possibly maybe otherwise"""
)
_QUESTION_WORDS = words("what which who whom whose where when why how whether")
_AUXILIARIES = words("is are was were am has have had does did do can could will would should shall may might must")
_PRONOUNS = words("i we you he she they it there")
DETERMINERS = words("the a an my our his her their your this that these those all every it them him me us")
_NEGATIONS = words("not never no neither without")
_PREPOSITIONS = words(
    "of for to on in at by with from about as into after before if unless until because since while using"
)
_OTHER_OPENINGS = words("given sorry though although once during over under near between around through within per")
_NOT_VERBS = (
    _FILLERS | _AUXILIARIES | _PRONOUNS | DETERMINERS | _PREPOSITIONS | _QUESTION_WORDS | INFORMATION | _OTHER_OPENINGS
)
# Verbs that are just as often nouns: "book details", "refund status".
ALSO_NOUNS = words(
    """order book refund return exchange credit charge bill transfer deposit purchase trade rent schedule ship email
    mail text message post share contact call alert file log record store issue label tag flag block hold sign tip
    place draft import upload open end complete run start payment booking reservation cancellation approval
    notification removal reimbursement"""
)
# Verbs that leave the kind of change to their object: "issue a refund", "get it cancelled".
LIGHT_VERBS = words(
    """make issue process give get have do start initiate request submit create place put send perform arrange grant
    mark set apply run execute file raise approve handle complete add"""
)
_SENDING = words("send resend email mail text message forward share")
_IRREGULAR = {"paid": "pay", "sent": "send", "bought": "buy", "sold": "sell", "made": "make", "frozen": "freeze"}
_VERBS = CHANGE_VERBS | verbs.LOOKUP_VERBS | verbs.NEUTRAL_VERBS | LIGHT_VERBS


def base_form(word: str) -> str:
    """`cancelled` as `cancel`, if that is a verb in the lists."""
    if word in _VERBS or not (stem := re.sub(r"(?:ed|ing|es|s)$", "", word)) or stem == word:
        return _IRREGULAR.get(word, word)
    return next((form for form in (f"{stem}e", stem, stem[:-1], f"{stem[:-1]}y") if form in _VERBS), word)


def plain_words(text: str) -> list[str]:
    """The words of a clause in lower case, with idioms replaced."""
    text = " ".join(_WORD.findall(text))
    for pattern, plain in _IDIOMS:
        text = pattern.sub(plain, text)
    return text.split()


def read_clause(text: str, *, has_question_mark: bool = False) -> Clause:
    said = plain_words(text)
    rest, lead = _without_lead(said)
    if not rest:
        return Clause(Act.OTHER)
    named = changes_in(rest)
    if _RETRACTION.fullmatch(" ".join(rest)):
        return Clause(Act.RETRACTION)
    if (lead is None and _is_question(rest, has_question_mark)) or _DOUBT.match(" ".join(rest)):
        return Clause(Act.QUESTION, named)
    if named and _NOT_ALLOWED.search(" ".join(rest)):
        return Clause(Act.PROHIBITION, named)
    if (forbidden := _forbidden(rest)) is not None:
        return Clause(Act.PROHIBITION, forbidden)
    if clause := _command(rest, lead):
        refers_back = len(rest) == 1 or "instead" in said or not words("it its them").isdisjoint(rest[1:4])
        return replace(clause, refers_back=refers_back)
    if has_question_mark:
        return Clause(Act.QUESTION, named)
    return _statement(rest, lead)


def without_prohibition(text: str) -> str:
    """Leaves the object: "don't cancel order A1001" becomes "order A1001", in its own spelling."""
    meanings = ((word, plain_words(word.lower().replace("’", "'"))) for word in text.split())
    return " ".join(word for word, said in meanings if not changes_in(said) and _NEGATIONS.isdisjoint(said))


def _without_lead(said: list[str]) -> tuple[list[str], Act | None]:
    """Drops "could you please" and "I want to", and says what a verb of change after them would be."""
    text, lead = " ".join(said), None
    while text:
        first, _, others = text.partition(" ")
        if found := _POLITE.match(text):
            text, lead = text[found.end() :], lead or Act.CHANGE
        elif (found := _WISH.match(text)) and not text.startswith(("should i ", "should we ", "must i ")):
            if lead is None and first in _AUXILIARIES:
                break
            text, lead = text[found.end() :], lead or Act.WISH
        elif first in _FILLERS:
            text = others
        else:
            break
    return text.split(), lead


def _is_question(said: list[str], has_question_mark: bool) -> bool:
    first, second = [*said, ""][:2]
    if first in ("do", "have"):
        return second in _PRONOUNS - {"it"} or (has_question_mark and second != "not")
    if first == "when":
        return second in _AUXILIARIES or has_question_mark
    return first in _QUESTION_WORDS or first in _AUXILIARIES or (first in _PREPOSITIONS and second in _QUESTION_WORDS)


def _forbidden(said: list[str]) -> frozenset[str] | None:
    """What a negation forbids. None if there is none, or it only describes, as in "it has not arrived"."""
    at = next((at for at, word in enumerate(said) if word in _NEGATIONS), None)
    if at is None:
        return None
    before, after = said[:at], said[at + 1 :]
    changes = changes_in(after[:6])
    if before == ["do"] or (not before and said[0] == "never"):
        return kinds_of([base_form(after[0])]) | changes if after else changes
    if before[:2] == ["make", "sure"] or before[:1] == ["ensure"]:
        return changes or None
    if before and _command(before, None):
        return None
    only_describes = said[at] == "not" and words("has have had is are was were does did").intersection(before[-1:])
    return changes if changes and not only_describes else None


def _command(said: list[str], lead: Act | None) -> Clause | None:
    """The clause, if it begins with a verb that asks for something."""
    first, *after = said
    verb = base_form(first) if lead and first.endswith("ing") else first
    act, head = lead or Act.CHANGE, _object_of(after)
    if verb in ("make", "ensure") and (verb == "ensure" or after[:1] == ["sure"]):
        return Clause(act, changes) if (changes := changes_in(after)) else Clause(Act.OTHER)
    if verb in ("confirm", "remind", "report") and (_QUESTION_WORDS | INFORMATION | {"if", "that"}) & {*after[:3]}:
        return Clause(Act.LOOKUP, changes_in(after))
    if _asks_for_information(verb, after, head):
        return Clause(Act.LOOKUP, changes_in(said))
    if verb in LIGHT_VERBS and (changes := _changes_by_object(verb, after, head)):
        return Clause(act, changes)
    if verb in ("send", "move") and any(word.isdecimal() or word in ("money", "funds") for word in head[:2]):
        return Clause(act, kinds_of([verb, "pay", "transfer"]))
    if verb in _SENDING and words("me us").intersection(after):
        return Clause(Act.SEND_ME, kinds_of(["send"]))
    if verb in CHANGE_VERBS:
        changes = kinds_of([verb])
        is_noun = (lead is None or verb == "order") and _is_noun(verb, after)
        return None if is_noun else Clause(act, changes, undone(changes, changes_in(head)))
    if verb in verbs.LOOKUP_VERBS:
        return Clause(Act.LOOKUP, changes_in(after))
    if verb in verbs.NEUTRAL_VERBS or verb in LIGHT_VERBS:
        named = changes_in(after)
        return Clause(Act.UNCLEAR if named and verb not in verbs.MAKING_VERBS else Act.OTHER, named)
    looks_like_verb = re.fullmatch(r"\w{4,}(?:i[sz]e|ify)", verb)
    has_object = bool(after) and (lead is Act.CHANGE or looks_like_verb or after[0] in DETERMINERS - {"that"})
    could_be_verb = verb.isascii() and verb.isalpha() and verb not in _NOT_VERBS | _NEGATIONS
    if has_object and could_be_verb and not re.search(r"(?:ly|ing|[^e]ed|[^s]s)$", verb):
        return Clause(act, unknown_verb=verb)
    return None


def _object_of(after: list[str]) -> list[str]:
    """The words after a verb, as far as the first preposition."""
    return after[: next((at for at, word in enumerate(after) if word in _PREPOSITIONS), 6)][:6]


def _asks_for_information(verb: str, after: list[str], head: list[str]) -> bool:
    """Whether the clause asks for information, as "send me the status", "make a list" and "book details" do."""
    if verb == "open" and head[:1] and head[0].endswith("s") and head[0] not in DETERMINERS:
        return True  # "open tickets"
    if not INFORMATION.intersection(head):
        return False
    if verb in ("send", "share", "return"):
        recipient = after[after.index("to") + 1 :][:1] if "to" in after else []
        return recipient in ([], ["me"], ["us"]) and not words("him her them customer").intersection(head)
    if verb in ("make", "create", "run", "put", "open", "get", "give"):
        return head[-1] in INFORMATION
    return verb in ALSO_NOUNS and after[0] not in DETERMINERS and (after[0] in INFORMATION or verb == "order")


def _changes_by_object(verb: str, after: list[str], head: list[str]) -> frozenset[str]:
    """The change that the object names, as in "issue a refund". "Get the refund" only looks up."""
    done = _participles(after[1:]) if verb in ("get", "have", "mark", "set") else []
    if verb in ("get", "give", "have"):
        is_new = words("a an").intersection(head) and words("refund reimbursement credit").intersection(head[-1:])
        is_done = verb != "give" and not words("that which were was are is been of all").intersection(after)
        ends_with_done = is_done and done == _participles(after[-1:])
        return kinds_of([*(head[-1:] if is_new else ()), *(done if ends_with_done else ())])
    named = [word for word in head if word in ALSO_NOUNS and (word != "order" or verb in ("place", "create", "make"))]
    return kinds_of([verb, *named, *done]) if named or done else frozenset()


def _is_noun(verb: str, after: list[str]) -> bool:
    """Whether the verb is a noun here, as in "order A1001" and "transfer 17 failed"."""
    if verb not in ALSO_NOUNS or (after and after[0] in DETERMINERS):
        return False
    if verb == "order":
        return not (len(after) > 1 and re.fullmatch(r"[0-9]{1,2}|one|two|three|four|five|ten|some|more", after[0]))
    is_subject = any(word in _AUXILIARIES or word == "failed" for word in _object_of(after)[:3])
    return is_subject or verb.endswith(("ment", "ion", "ing", "al"))


def _statement(said: list[str], lead: Act | None) -> Clause:
    """A clause with no verb in front: "I want it cancelled", "it should be refunded", "it was refunded"."""
    head, done = _object_of(said), _participles(said)
    if head and head[-1] in INFORMATION and not _AUXILIARIES.intersection(said):
        return Clause(Act.LOOKUP, changes_in(said))
    if said[0] == "any" or (said[0].endswith("s") and base_form(said[0]) in ALSO_NOUNS - {"order"}):
        return Clause(Act.LOOKUP, changes_in(said))
    if said[0] in ("if", "unless", "suppose") or _NEGATIONS.intersection(said):
        return Clause(Act.REPORT, changes_in(said))
    if words("whether wondering curious").intersection(said):
        return Clause(Act.QUESTION, changes_in(said))
    needed = re.search(r"\b(?:(?:should|must|to) be|needs(?: to be| an?)?) (\S+)", " ".join(said))
    if needed and (changes := changes_in([needed[1]])):
        return Clause(lead or Act.WISH, changes)
    if lead and (changes := kinds_of(_participles(head[1:])) | _changes_by_object("get", head, head)):
        return Clause(lead, changes)
    if done and lead is None:
        return Clause(Act.REPORT, kinds_of(done))
    is_sentence = not (_PRONOUNS | _AUXILIARIES).isdisjoint(said)
    return Clause(Act.UNCLEAR if is_sentence and changes_in(said) else Act.OTHER, changes_in(said))


def _participles(said: list[str]) -> list[str]:
    return [base_form(word) for word in said if word.endswith("ed") or word in _IRREGULAR]


def changes_in(said: list[str]) -> frozenset[str]:
    """Every kind that is mentioned. "Order" is nearly always the thing, and not the act."""
    return kinds_of(base_form(word) for word in said if word not in ("order", "orders"))
