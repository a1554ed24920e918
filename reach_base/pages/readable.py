"""Shows a JSON value to a person who decides by it: in full, and so that no value can be mistaken for another."""

from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

import regex
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _

from reach_base.exact_json import number_text
from reach_base.schemas.parts import referred

_LIKE_LATIN = r"[\p{Cyrillic}\p{Greek}]"
_UNSEEN = r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]--[ ]]"
_RTL = rf"[[\p{{Bidi_Class=R}}\p{{Bidi_Class=AL}}]--{_UNSEEN}]"
_DECEPTIVE = regex.compile(
    # Characters that draw nothing, spaces other than one between words, and accents piled high enough to cover text.
    rf"(?P<unseen>{_UNSEEN}|(?<!\S)[ ]|[ ](?!\S)|(?<=\p{{M}}{{3}})\p{{M}})"
    # Left as they are, these would reorder the digits and words around them.
    rf"|(?P<rtl>{_RTL}(?:[ ]?{_RTL}|[\p{{M}}--{_UNSEEN}](?<!\p{{M}}{{4}}))*+|[\p{{Bidi_Class=AN}}--{_UNSEEN}]++)"
    # Letters of another alphabet inside a Latin word or an id.
    rf"|(?P<foreign>(?<=[A-Za-z]){_LIKE_LATIN}++|(?<!{_LIKE_LATIN}){_LIKE_LATIN}++(?=[A-Za-z0-9]))",
    regex.VERSION1,
)
_BRIEF_VALUES, _BRIEF_LENGTH = 4, 100
_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}


def visible_text(text: str) -> SafeString:
    """Escape a text, and highlight the characters that are invisible or could deceive."""
    parts, position = [], 0
    for found in _DECEPTIVE.finditer(text):
        parts += [escape(text[position : found.start()]), _marked(found[0], found.lastgroup)]
        position = found.end()
    return mark_safe(f'<bdi dir="ltr">{"".join(parts)}{escape(text[position:])}</bdi>')


def laid_out(value: Any, schema: Any = None) -> SafeString:
    """Return a value as nested lists. The schema only adds captions, and hides nothing."""
    return mark_safe("".join(_pieces(value, schema, schema)))


def in_brief(value: Any) -> SafeString:
    """Return the first few values for a row of a list, each under its path, and how many more there are."""
    leaves = list(_leaves(value, ""))
    parts = [
        f"<div><dt>{visible_text(_cut(path))}</dt> <dd>{_single(_cut(leaf))}</dd></div> "
        for path, leaf in leaves[:_BRIEF_VALUES]
    ]
    more = len(leaves) - len(parts)
    rest = f"<small>{escape(_('and %d more') % more)}</small>" if more else ""
    return mark_safe(f'<dl class="reach-brief">{"".join(parts)}</dl>{rest}')


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path} › {name}" if path else name)
    elif value and isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _leaves(item, f"{path} #{number}".lstrip())
    else:
        yield path, value


def _cut(value: Any) -> Any:
    return f"{value[:_BRIEF_LENGTH]}…" if isinstance(value, str) and len(value) > _BRIEF_LENGTH else value


def _marked(text: str, cause: str | None) -> str:
    if cause == "rtl":
        return f'<bdi class="reach-rtl" title="{escape(_("Right-to-left text"))}">{escape(text)}</bdi>'
    if cause == "foreign":
        return "".join(f"<mark>{letter} U+{ord(letter):04X}</mark>" for letter in text)
    return f"<mark>{_SIGNS.get(text) or f'U+{ord(text):04X}'}</mark>" + ("<br>" if text == "\n" else "")


def _pieces(value: Any, schema: Any, root: Any) -> Iterator[str]:
    if not (value and isinstance(value, dict | list)):
        yield _single(value)
        return
    schema = _resolved(schema, root)
    yield '<dl class="reach-values">'
    if isinstance(value, list):
        # Items of a tuple each have their own schema, and a wrong caption is worse than none.
        inner = None if "prefixItems" in schema else schema.get("items")
        for number, item in enumerate(value, 1):
            yield f'<div><dt class="reach-position">#{number}</dt><dd>'
            yield from _pieces(item, inner, root)
            yield "</dd></div>"
    else:
        properties = schema.get("properties")
        for name, item in value.items():
            inner = _resolved(properties.get(name) if isinstance(properties, dict) else None, root)
            caption = ": ".join(text for key in ("title", "description") if isinstance(text := inner.get(key), str))
            yield f"<div><dt>{visible_text(name) if name else _single(name)}</dt><dd>"
            yield from _pieces(item, inner, root)
            yield f'<p class="reach-help">{escape(caption)}</p></dd></div>' if caption else "</dd></div>"
    yield "</dl>"


def _single(value: Any) -> str:
    if isinstance(value, str):
        return f'<q class="reach-string">{visible_text(value)}</q>'
    if isinstance(value, dict | list):
        word = _("empty list") if isinstance(value, list) else _("empty object")
    elif value is None or isinstance(value, bool):
        word = {None: "null", True: "true", False: "false"}[value]
    else:
        return f'<span class="reach-number">{number_text(value)}</span>'
    return f'<span class="reach-word">{escape(word)}</span>'


def _resolved(schema: Any, root: Any) -> dict[str, Any]:
    """Return the schema merged with what its `$ref` points to."""
    if not isinstance(schema, dict):
        return {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        return referred(root, schema["$ref"]) | schema
    return schema
