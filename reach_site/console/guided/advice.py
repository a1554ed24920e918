"""Advice on a tool's wording. It is a guess from key words, so it never blocks anything."""

import re
from collections.abc import Iterator, Mapping

from django.utils.translation import gettext as _

from reach_base.text.measures import estimate_tokens, likeness, terms
from registry.manifests.kinds.base import Document

MAX_DESCRIPTION_TOKENS = 64
MAX_FIELD_TOKENS = 20
ALIKE = 0.7

_WHEN_NOT = re.compile(
    r"\b((do not|don['’]t|never) (use|call)|not (for|to|when|if|meant|intended)|instead|unless|avoid)\b"
    r"|不要|不适[用合]|请勿|不[能可]?用于|改用|而非",
    re.IGNORECASE,
)
_WHEN = re.compile(
    r"\b(when|whenever|if|useful for|(use|call)d? (it |this |this tool )?(to|for|after|before))\b"
    r"|用于|适[用合]|时[，,]?(使用|调用)|当.{1,60}时",
    re.IGNORECASE,
)
_EFFECTS = re.compile(
    r"\b(undo|undone|(ir)?reversible|permanent|side effect|creates|changes|updates|deletes|removes|sends|charges)"
    r"|撤销|不可逆|副作用|永久|[会将].{0,10}(创建|修改|删除|发送|扣|更新)",
    re.IGNORECASE,
)


def advice_on(document: Document, is_write: bool, others: Mapping[str, str]) -> Iterator[str]:
    """Yield advice on a tool's entry. `others` has the descriptions of the tools that this person may see."""
    description = document.get("description", "")
    if not _WHEN.search(re.sub(rf"({_WHEN_NOT.pattern})[^.;。；]*", "", description, flags=re.IGNORECASE)):
        yield _("Say when to use it: “Use when a customer asks…”.")
    if not _WHEN_NOT.search(description):
        yield _("Say when not to use it: “Not for…”.")
    if is_write and not _EFFECTS.search(description):
        yield _("Say what it changes, and whether that can be undone.")
    if (tokens := estimate_tokens(description)) > MAX_DESCRIPTION_TOKENS:
        text = _("The description is about %(tokens)d tokens. Agents read it on every turn, so aim for %(limit)d.")
        yield text % {"tokens": tokens, "limit": MAX_DESCRIPTION_TOKENS}
    yield from _on_fields(document["input_schema"].get("properties", {}))
    if twin := _nearest(document["name"], description, others):
        yield _("It reads much like %s. Use that one, or say how this differs.") % twin


def _on_fields(properties: Document) -> Iterator[str]:
    texts = {name: rule.get("description", "") if isinstance(rule, dict) else "" for name, rule in properties.items()}
    if undescribed := [name for name, text in texts.items() if not text.strip()]:
        yield _("Describe these parameters: %s.") % ", ".join(undescribed)
    for name, description in texts.items():
        if (tokens := estimate_tokens(description)) > MAX_FIELD_TOKENS:
            text = _("The description of %(name)s is about %(tokens)d tokens. Aim for %(limit)d.")
            yield text % {"name": name, "tokens": tokens, "limit": MAX_FIELD_TOKENS}


def _nearest(name: str, description: str, others: Mapping[str, str]) -> str:
    """Return the tool whose name or description is most like this one's, if any is close."""
    own_name, own_text = terms(name), terms(description)
    scores = {
        other: 1 if own_name and terms(other) == own_name else likeness(own_text, terms(text))
        for other, text in others.items()
        if other != name
    }
    return max((other for other in scores if scores[other] >= ALIKE), key=scores.__getitem__, default="")
