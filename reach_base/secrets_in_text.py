"""Masks sensitive values that are written out inside a text: in JSON, a URL, a form or a header, in one reading."""

import re

from reach_base.redaction import MASK, looks_sensitive

# `name=`, `"name":` or `"A few words":`. A bare `name:` is more often prose, as in "password: is required".
_NAME = re.compile(r"""((?<=["'])[\w.-]++(?: [\w.-]++){1,3}(?=\\*+["'])|(?<![\w.-])[\w.-]++)(?:\\*+["']\s*+:\s*+|=)""")
_QUOTE = re.compile(r"""\\*+["']""")
_BARE_VALUE = re.compile(r"[^\s&]*")
_URL_LOGIN = re.compile(r"(?:(?<=://)|(?<=:\\/\\/))[^\s/?#\"]+(?=@)")
_HEADER = re.compile(r"\b((?:authorization|cookie|api-key): ?)[^\r\n]+", re.IGNORECASE)


def without_written_secrets(text: str) -> str:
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


def _value_at(text: str, start: int) -> tuple[int, int]:
    """A list, an object or an unclosed quotation takes the rest of the text with it."""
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
