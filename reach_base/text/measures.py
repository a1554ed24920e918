"""Measures of short texts in any script, with no tokenizer: each model has its own."""

import re
from math import ceil

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PIECE = re.compile(rf"([A-Za-z]+)|([^\W_{_CJK}]+)|\S")
_FILLERS = {"the", "an", "of", "to", "for", "in", "on", "by", "and", "or", "is", "it", "its", "use", "when", "not"}


def estimate_tokens(text: str) -> int:
    """One for every six letters of an English word, three digits or other letters, Chinese character or mark."""
    return sum(ceil(len(piece[0]) / (6 if piece[1] else 3)) for piece in _PIECE.finditer(text))


def terms(text: str) -> set[str]:
    """Words without a plural s, and pairs of characters where a script has no spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    words = {word.removesuffix("s") for word in re.findall(rf"[^\W_{_CJK}]{{2,}}", spaced) if word not in _FILLERS}
    return words | set(re.findall(f"(?=([{_CJK}]{{2}}))", spaced))


def likeness(one: set[str], other: set[str]) -> float:
    """From 0 for no term in common to 1 for the same terms."""
    return 2 * len(one & other) / (len(one) + len(other)) if one and other else 0
