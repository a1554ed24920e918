"""Makes the short, redacted copy of a value that the history shows."""

import html
import json
import re
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from functools import lru_cache
from os.path import commonprefix
from typing import Any
from urllib.parse import quote, quote_plus

from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import (
    DISTINCTIVE_LENGTH,
    MASK,
    REMEMBERED_NAME_LENGTH,
    in_words,
    keys_to_hide,
    looks_sensitive,
    redact,
)
from reach_base.trimming import ELLIPSIS, trim

# `name=`, `"name":` or `"A few words":`. A bare `name:` is more often prose, as in "password: is required".
_NAME = re.compile(r"""((?<=["'])[\w.-]++(?: [\w.-]++){1,3}(?=\\*+["'])|(?<![\w.-])[\w.-]++)(?:\\*+["']\s*+:\s*+|=)""")
_QUOTE = re.compile(r"""\\*+["']""")
_BARE_VALUE = re.compile(r"[^\s&]*")
_URL_LOGIN = re.compile(r"(?:(?<=://)|(?<=:\\/\\/))[^\s/?#\"]+(?=@)")
_HEADER = re.compile(r"\b((?:authorization|cookie|api-key): ?)[^\r\n]+", re.IGNORECASE)
_INTRODUCES = re.compile(r"(?:[:=：是为]|\bis\b)\s*(?=\S)", re.IGNORECASE)
# Enough for a name of two words, such as "API key".
_NAME_LENGTH = 24

# How far past a cut to read, to see whether it went through something. The longest such thing is a JWT.
LOOKAHEAD = 8192
# Each hidden value is looked for in each text. With more than this many, no text is shown.
MAX_HIDDEN = 500
# A shorter value turns up by chance, so it is an echo only under the same name.
MIN_ECHO_LENGTH = 3
# An echo is known by this much of its start, since the rest may have been cut off.
ECHO_START = 24
# No pattern matches a shorter text of only letters and digits, and most values are such.
SHORTEST_TELLING_WORD = 11

# Digits that have no telling shape, such as 4155550123, are known by their field's name.
_PERSONAL_NAMES = {
    "phones": re.compile(r"phone|(^|_)(mobile|tel|fax)($|_)|手机|电话"),
    "cards": re.compile(r"card_?(number|num|no)$|(credit|debit|bank)_?card$|(^|_)pan$|卡号"),
}
_WHOLE_NUMBER = re.compile(r"[\d +().-]{7,25}[Xx]?")
# And digits that have a telling shape by chance are spared by it.
_BUSINESS_NAME = re.compile(
    r"(^|_)(order|tracking|waybill|invoice|transaction|trade|sku)(_?(id|no|number)s?)?$"
    r"|(^|_)(amount|total|price|balance)$|[订运]单号?$|金额$"
)


def without_written_secrets(text: str) -> str:
    """Mask what text gives as the value of a sensitive name, a URL's login, and credential headers."""
    if "=" not in text and ":" not in text:
        return text
    pieces, done, position = [], 0, 0
    while name := _NAME.search(text, position):
        position = name.end()
        if looks_sensitive(name[1]):
            start, position = _value_at(text, position)
            pieces += [text[done:start], MASK if position > start else ""]
            done = position
    text = "".join([*pieces, text[done:]])
    return _HEADER.sub(rf"\1{MASK}", _URL_LOGIN.sub(MASK, text))


def without_stated_secret(text: str) -> str:
    """Cut after words such as "my password is", since nothing says where the secret ends."""
    for found in _INTRODUCES.finditer(text):
        before = text[max(found.start() - _NAME_LENGTH, 0) : found.start()]
        if looks_sensitive(" ".join(re.findall(r"\w+", before)[-2:])):
            return text[: found.end()] + MASK
    return text


def _value_at(text: str, start: int) -> tuple[int, int]:
    """The start and end of the value at a position. A list, an object or an unclosed quotation takes all the rest."""
    if quote := _QUOTE.match(text, start):
        end = text.find(quote[0], quote.end())
        while end >= 0 and text[end - 1] == "\\":
            end = text.find(quote[0], end + 1)
        return quote.end(), len(text) if end < 0 else end
    bare = (
        None
        if text.startswith(("{", "["), start) and not text.startswith(MASK, start)
        else _BARE_VALUE.match(text, start)
    )
    return start, bare.end() if bare else len(text)


class Summariser:
    """Shortens and redacts values. `hidden` has the name and text of what must not show, as `hide_fields` gives it."""

    def __init__(self, presets: Collection[str], hidden: Collection[tuple[str, str]] = ()) -> None:
        self._masks = tuple(mask for name, mask in PRESETS.items() if name in presets)
        self._personal_names = [pattern for name, pattern in _PERSONAL_NAMES.items() if name in presets]
        self._hidden = hidden
        self._shows_nothing = len(hidden) > MAX_HIDDEN
        self._echoes = [] if self._shows_nothing else _spellings(text for _, text in hidden)

    def __call__(self, value: Any, max_bytes: int) -> tuple[Any, list[str]]:
        """Like `trim`. It cuts first, so that only what is kept has to be searched."""
        kept, notes = trim(value, max_bytes)
        return self._redacted(kept, value, ""), [self._text(note) for note in notes]

    def _redacted(self, kept: Any, whole: Any, name: str, parent: str = "") -> Any:
        if isinstance(kept, dict):
            secret = keys_to_hide(whole)
            return {
                self._key(key): MASK if key in secret else self._redacted(item, whole[key], key, name)
                for key, item in kept.items()
            }
        if isinstance(kept, list):
            return [self._redacted(item, original, name, parent) for item, original in zip(kept, whole, strict=False)]
        if kept is not whole and isinstance(whole, str):
            return self._start_of(whole, len(kept) - len(ELLIPSIS))
        return self._scalar(kept, name, parent)

    def _scalar(self, value: Any, name: str, parent: str) -> Any:
        if value is None:
            return None
        text = str(value)
        if self._shows_nothing or (name, text) in self._hidden:
            return MASK
        if _WHOLE_NUMBER.fullmatch(text):
            words = in_words(name)
            if self._is_personal(words):
                return MASK
            if _BUSINESS_NAME.search(words):
                return value if self._without_echoes(text) == text else MASK
            if parent and (self._is_personal(above := in_words(parent)) or self._is_personal(f"{above}_{words}")):
                return MASK
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, bool) or not isinstance(value, int | Decimal):
            return value
        # A number as short as a phone's is more often an amount or an id. Longer ones have checksums.
        shown = self._text(text) if len(text) > len("8613800138000") else self._without_echoes(text)
        return value if shown == text else MASK

    def _is_personal(self, words: str) -> bool:
        return any(pattern.search(words) for pattern in self._personal_names)

    def _start_of(self, text: str, length: int) -> str:
        """The redacted start of a long text. It ends early if the cut went through something to be masked."""
        if self._shows_nothing:
            return MASK
        readings = [self._text(text[:length]), self._text(text[: length + LOOKAHEAD])]
        return commonprefix(readings) + ELLIPSIS  # noqa: RUF071

    def _key(self, key: str) -> str:
        if self._echoes or len(key) > REMEMBERED_NAME_LENGTH:
            return self._text(key)
        return _masked_name(key, self._masks)

    def _text(self, text: str) -> str:
        return _masked(self._without_echoes(text), self._masks)

    def _without_echoes(self, text: str) -> str:
        if not self._echoes:
            return text
        spans = sorted(span for echo in self._echoes if echo[:ECHO_START] in text for span in _places(echo, text))
        pieces, done = [], 0
        for start, end in spans:
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def _masked(text: str, masks: tuple[Callable[[str], str], ...]) -> str:
    if len(text) < SHORTEST_TELLING_WORD and text.isalnum():
        return text
    text = without_written_secrets(redact(text))
    for mask in masks:
        text = mask(text)
    return text


_masked_name = lru_cache(maxsize=4096)(_masked)


def _spellings(texts: Iterable[str]) -> list[str]:
    """The texts as they are, and as a service may write them back in JSON, a URL or HTML."""
    found = set()
    for text in texts:
        if len(text) >= MIN_ECHO_LENGTH and text not in ("True", "False"):
            escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
            found |= {text, *escaped, quote(text), quote(text, safe=""), quote_plus(text), html.escape(text)}
    return list(found)


def _places(echo: str, text: str) -> Iterable[tuple[int, int]]:
    start = text.find(echo[:ECHO_START])
    while start >= 0:
        end = start + len(echo)
        neighbours = text[start - 1 : start] + text[end : end + 1]
        if len(echo) >= DISTINCTIVE_LENGTH or not any(letter.isascii() and letter.isalnum() for letter in neighbours):
            yield start, end
        start = text.find(echo[:ECHO_START], end)
