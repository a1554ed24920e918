"""Matches a request against an owner's keywords and pattern."""

import time
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import regex

from reach_base.deadline import matched_within

# A request is a few sentences, so a pattern that takes longer is backtracking without end.
PATTERN_SECONDS = 0.05

# Scripts that are written without spaces have a boundary at every character.
_LETTER = r"[[\p{L}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
_INSIDE_WORD = regex.compile(rf"(?<={_LETTER})(?={_LETTER})", regex.V1)


@lru_cache(maxsize=65536)
def compile_trigger(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(pattern, regex.IGNORECASE)


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def has_phrase(text: str, phrase: str) -> bool:
    """Whether the text has the phrase as whole words. Both are `folded`."""
    start = text.find(phrase) if phrase else -1
    while start >= 0 and any(_INSIDE_WORD.match(text, at) for at in (start, start + len(phrase))):
        start = text.find(phrase, start + 1)
    return start >= 0


class Request:
    def __init__(self, text: str) -> None:
        self._text, self._folded = text, folded(text)

    def match(self, trigger: Mapping[str, Any]) -> dict[str, str] | None:
        """The pattern's named groups, if the request has every keyword and fits the pattern. Raises `TimeoutError`."""
        if not all(has_phrase(self._folded, folded(keyword)) for keyword in trigger.get("keywords", ())):
            return None
        if "pattern" not in trigger:
            return {}
        pattern = compile_trigger(trigger["pattern"])
        return matched_within(PATTERN_SECONDS, lambda **limits: self._groups(pattern, **limits))

    def _groups(self, pattern: "regex.Pattern[str]", timeout: float, concurrent: bool) -> dict[str, str] | None:
        until = time.thread_time() + timeout
        caught: list[dict[str, str]] = []
        for found in pattern.finditer(self._text, timeout=timeout, concurrent=concurrent):
            if not pattern.groupindex:
                return {}
            if time.thread_time() > until:
                raise TimeoutError
            caught.append(found.groupdict())
        # A group that caught two different values does not say which is meant.
        values = {name: {each[name] for each in caught if each[name]} for name in pattern.groupindex}
        return {name: texts.pop() for name, texts in values.items() if len(texts) == 1} if caught else None
