"""Searches and normalises text of any length in short steps.

One call of `re` or `unicodedata` holds the interpreter's lock until it ends, which for megabytes of text would stop
every other call in the process, and could not be ended at a deadline.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache

from reach_base.deadline import checkpoint

# The slowest of our patterns gets through this many characters in a fifth of a millisecond.
STRIDE = 4096
# A pattern gets through this many in about the time that one value takes to mask.
CHARACTERS_A_STEP = 100

# ASCII and ideographs combine with nothing before them, so a piece may end in front of one.
_NORMALISABLE_PIECE = re.compile(rf".{{1,{STRIDE}}}[^\x00-\x7f一-鿿]*", re.DOTALL)


def substitute(pattern: re.Pattern[str], replacement: str | Callable[[re.Match[str]], str], text: str) -> str:
    """`pattern.sub`, for a pattern that never matches the empty text, and a replacement with no backslash."""
    if len(text) <= STRIDE:
        return pattern.sub(replacement, text)
    pieces: list[str] = []
    done = 0
    for match in _matches(pattern, text):
        pieces += text[done : match.start()], replacement if isinstance(replacement, str) else replacement(match)
        done = match.end()
    return "".join([*pieces, text[done:]])


def has_match(pattern: re.Pattern[str], text: str) -> bool:
    return bool(pattern.search(text) if len(text) <= STRIDE else next(_matches(pattern, text), None))


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """`pattern.finditer`, for a pattern that never matches the empty text."""
    up_to_match, position = _up_to_match(pattern), 0
    while position < len(text):
        skipped = up_to_match.match(text, position)
        match = skipped and pattern.match(text, skipped.end())
        end = match.end() if match else position + STRIDE
        checkpoint(1 + (min(end, len(text)) - position) // CHARACTERS_A_STEP)
        position = end
        if match:
            yield match


def folded(text: str) -> str:
    """The text without differences of case or width."""
    pieces = [text] if len(text) <= STRIDE else (piece[0] for piece in _matches(_NORMALISABLE_PIECE, text))
    return "".join([unicodedata.normalize("NFKC", piece).casefold() for piece in pieces])


@lru_cache(maxsize=256)
def _up_to_match(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """Limits where a match may start. Cutting the text instead would miss a match that crosses the cut."""
    return re.compile(f"(?s:.{{0,{STRIDE - 1}}}?)(?={pattern.pattern})", pattern.flags)
