"""What counts as a word of the parameters, and when typed text is found in them."""

import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import regex

from audit.models import Entry
from reach_base.exact_json import number_text

# Scripts that put no space between words, so that any run of their characters may be one. Emoji behave alike.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}ー]"
_SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"
_WORD = regex.compile(f"{_SPACED}+", regex.V1)
_RUN = regex.compile(f"{_UNSPACED}+", regex.V1)
_NUMBER = regex.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class Parameters:
    """The values in an entry's redacted parameters, which is all the text that can be searched."""

    def __init__(self, entry: Entry) -> None:
        values = list(_leaves(parameters_of(entry)))
        self.numbers = [value for value in values if not isinstance(value, str)]
        self.text = _folded("\n".join(value if isinstance(value, str) else number_text(value) for value in values))

    def words(self) -> set[str]:
        runs = _RUN.findall(self.text)
        return {*_WORD.findall(self.text), *"".join(runs), *(pair for run in runs for pair in _pairs(run))}

    def has(self, wanted: "Wanted") -> bool:
        return wanted.number in self.numbers or bool(wanted.pattern.search(self.text))


class Wanted:
    """One piece of what a person typed, between spaces. Its punctuation counts, and means nothing special."""

    def __init__(self, piece: str) -> None:
        number = _NUMBER.fullmatch(piece)
        self.number = Decimal(piece) if number else None
        # Words that any entry with this piece must have. 25.50 may be stored as 25.5, so only its whole part is sure.
        self.words = [number[1]] if number else _WORD.findall(piece)
        self.words += [word for run in _RUN.findall(piece) for word in _pairs(run) or [run]]
        before = f"(?<!{_SPACED})" if _WORD.match(piece[0]) else ""
        after = f"(?!{_SPACED})" if _WORD.match(piece[-1]) else ""
        self.pattern = regex.compile(before + regex.escape(piece) + after, regex.V1)


def parameters_of(entry: Entry) -> Any:
    """Without the notes on what was cut from long ones."""
    params = entry.summary.get("params") if isinstance(entry.summary, dict) else None
    return params["shortened"] if isinstance(params, dict) and params.keys() == {"shortened", "omitted"} else params


def wanted_in(typed: str) -> list[Wanted]:
    return [Wanted(piece) for piece in dict.fromkeys(_folded(typed).split())]


def _folded(text: str) -> str:
    """Without case, and with full-width and composed characters in one form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def _leaves(value: Any) -> Iterator[str | int | Decimal]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, bool):
        yield str(value)
    elif value is not None:
        yield value
