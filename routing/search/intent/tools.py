"""What a tool says that it does, and whether that suits what a request asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from registry.snapshot import CapabilityEntry
from routing.search.intent import chinese, english, verbs
from routing.search.intent.requests import Intent, read_intent
from routing.search.intent.verbs import BROAD, INFORMATION, MAKING_VERBS, kinds_of, words
from routing.search.terms import spelled_out, terms

_PREAMBLE = re.compile(r"^(?:(?:this|a|the) (?:tool|function|api) )?(?:(?:allows|lets|enables) (?:\S+ ){1,2}?to |to )?")
_SENTENCE_END = re.compile(r"\.\s|[。\n]")
_NEXT_VERB = re.compile(r",|;|\b(?:and|or|then)\b")
# A read may well create a chart or run a query.
_BY_READS_TOO = MAKING_VERBS | words("create make add draft run execute 创建 运行 执行")
# Other verbs that ask for information, such as "convert" or "review", may change something when a write does them.
_PLAIN_LOOKUPS = words(
    """get list search find query lookup look fetch retrieve read show describe count calculate compute estimate
    查询 查看 查找 搜索 检索 获取 读取 列出 计算 估算"""
)
# These verbs just as often name the thing that is changed.
_THINGS = words("order book file message post record")
_CHANGE_TERMS = frozenset(terms(" ".join(verbs.CHANGE_VERBS - _THINGS)))


class Suitability(Enum):
    # It does what is asked.
    MATCHES = auto()
    # Nothing speaks against it.
    POSSIBLE = auto()
    RULED_OUT = auto()


@dataclass(frozen=True)
class Purpose:
    """What a tool does, as read from its name, description and examples."""

    # The kinds of change that its name and description begin with. For a read, those in its examples too.
    does: frozenset[str]
    # Those that its examples ask for, or that a parameter offers as a choice.
    also_does: frozenset[str]
    # A read, or a write that describes itself as nothing but a lookup, as a search by POST does.
    gives_information: bool
    # Every kind of change that its name and description mention.
    concerns: frozenset[str]
    # The terms of its name and description.
    subject: frozenset[str]


def purpose_of(tool: CapabilityEntry, choices: Iterable[str]) -> Purpose:
    first, *others = map(_verbs_of_description, _SENTENCE_END.split(tool.description.lower()))
    named, said = set(_verbs_of_name(tool.name)), f"{spelled_out(tool.name)} {tool.description}"
    its_verbs = named.union(first)
    by_examples = frozenset(kind for example in tool.examples for kind in read_intent(example).wanted)
    if tool.is_read:
        # It is believed to do anything else only if its name and its description both begin by saying so.
        own = (its_verbs & _BY_READS_TOO) | (named.intersection(first[:1]) - english.ALSO_NOUNS)
        does = by_examples | kinds_of("create" if verb in MAKING_VERBS else verb for verb in own)
    else:
        does = kinds_of(its_verbs)
    only_looks_up = bool(its_verbs & _PLAIN_LOOKUPS) and not does and not any(map(kinds_of, others))
    return Purpose(
        does=does,
        also_does=by_examples | kinds_of(english.base_form(choice.lower()) for choice in choices),
        gives_information=tool.is_read or only_looks_up,
        concerns=english.changes_in(english.plain_words(said.lower())) | chinese.changes_in(said),
        subject=frozenset(terms(said)),
    )


def suitability(purpose: Purpose, intent: Intent, *, is_triggered: bool) -> Suitability:
    """How well a tool suits a request. An owner's trigger vouches for the kind of change, and for nothing else."""
    if intent.only_forbids:
        return Suitability.RULED_OUT
    if purpose.gives_information:
        if intent.asks_for_information:
            return Suitability.MATCHES
        is_meant = not intent.asks_for_change or purpose.does & intent.wanted or _has_verb(purpose, intent)
        return Suitability.POSSIBLE if is_meant else Suitability.RULED_OUT
    return _suitability_of_write(purpose, intent, is_triggered)


def _suitability_of_write(purpose: Purpose, intent: Intent, is_triggered: bool) -> Suitability:
    if purpose.does & (intent.unwanted - BROAD) or (purpose.does and purpose.does <= intent.unwanted):
        return Suitability.RULED_OUT
    if not intent.asks_for_change:
        return Suitability.RULED_OUT if intent.asks_for_information else Suitability.POSSIBLE
    # "Cancel the refund of the order."
    if not intent.undone <= purpose.concerns and intent.wanted <= kinds_of(["cancel"]) and not is_triggered:
        return Suitability.RULED_OUT
    kinds = purpose.does | purpose.also_does
    if kinds & (intent.wanted - BROAD) or _has_verb(purpose, intent):
        return Suitability.MATCHES
    own = (purpose.does - BROAD) or purpose.does
    # "Was it refunded? If not, cancel it."
    if own - BROAD and own <= intent.asked_about:
        return Suitability.RULED_OUT
    is_other_change = own and intent.wanted and not (own | purpose.also_does) & verbs.related_to(intent.mentioned)
    return Suitability.RULED_OUT if is_other_change and not is_triggered else Suitability.POSSIBLE


def shared_things(purpose: Purpose, intent: Intent) -> set[str]:
    """The terms that tool and request have in common, other than verbs of change and single characters."""
    return {term for term in purpose.subject & intent.terms if len(term) > 1} - _CHANGE_TERMS


def _has_verb(purpose: Purpose, intent: Intent) -> bool:
    return not purpose.subject.isdisjoint(terms(" ".join(intent.unknown_verbs)))


def _verbs_of_name(name: str) -> list[str]:
    """The verbs in a tool's name. One may stand anywhere: `cancel_order`, `order_cancel`, `orders_refund`."""
    said = english.plain_words(spelled_out(name).lower())
    its_verbs = [word for word in said if word in verbs.LOOKUP_VERBS or word in MAKING_VERBS or kinds_of([word])]
    sure = [word for word in its_verbs if word not in english.ALSO_NOUNS]
    if not sure:
        is_noun = bool(said) and said[-1] in INFORMATION
        return [] if is_noun else ([word for word in its_verbs if word != "order"] or its_verbs)[:1]
    # A verb in front outranks one in the middle, as in `schedule_export_job`.
    if said[0] in its_verbs and said[0] not in (sure[0], "order") and sure[0] not in said[-1:]:
        sure = [said[0]]
    joined = [word for before, word in pairwise(said) if before in ("and", "or") and word in its_verbs]
    return [*_with_object(sure[0], said), *joined]


def _verbs_of_description(sentence: str) -> list[str]:
    if chinese.HAN.search(sentence):
        pieces = re.split(r"[，,、；]|并|和|或", sentence)
        return [found[0] for piece in pieces if (found := next(chinese.verbs_in(piece), None))]
    its_verbs: list[str] = []
    for place, piece in enumerate(_NEXT_VERB.split(_PREAMBLE.sub("", sentence))):
        if not (said := english.plain_words(piece)):
            continue
        verb, following = english.base_form(said[0]), said[1:2]
        has_object = following and following[0] in english.DETERMINERS
        is_noun = verb in english.ALSO_NOUNS and (place or INFORMATION.intersection(following)) and not has_object
        if not is_noun and not said[0].endswith(("ed", "ing")):
            its_verbs += _with_object(verb, said[:4])
    return its_verbs


def _with_object(verb: str, said: list[str]) -> list[str]:
    """A verb, and its object if that names the change: `create_refund` refunds, and `cancel_refund` does not."""
    if verb not in english.LIGHT_VERBS or verb in ("get", "give"):
        return [verb]
    is_new = verb in ("place", "create", "make", "submit")
    return [verb, *(word for word in said if word in english.ALSO_NOUNS and (word != "order" or is_new))]
