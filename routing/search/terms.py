"""Turns text into the terms that lexical ranking compares."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PIECE = re.compile(rf"([{_CJK}]+)|[^\W_{_CJK}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLERS = frozenset(
    """a about also am an and any are as at be been being but by can could d did do does for from had has have he her
    him his how i if in into is it its just ll m may me might my of on or our please re s shall she should so some
    such t than that the their them then there these they this those to us ve very was we were what when where which
    while who whom why will with would you your
    的 了 吗 呢 吧 啊 我 你 您 他 她 它 们 请 是 和 与 及 在 个""".split()  # noqa: SIM905
)

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


def spelled_out(name: str) -> str:
    """`getOrder_status` as `get Order status`."""
    return _HUMP.sub(" ", name).replace("_", " ").replace("-", " ")


def terms(text: str) -> list[str]:
    """Stems of words. Scripts without spaces give each character and each pair, which beat a dictionary."""
    found: list[str] = []
    for piece in _PIECE.finditer(unicodedata.normalize("NFKC", text)):
        if run := piece[1]:
            found += [character for character in run if character not in _FILLERS]
            found += [run[at : at + 2] for at in range(len(run) - 1)]
        else:
            found += _stems(piece[0])
    return found


@lru_cache(maxsize=100_000)
def _stems(word: str) -> list[str]:
    parts = [part for part in _HUMP.sub(" ", word).casefold().split() if part not in _FILLERS]
    with _stemming:
        return _stemmer.stemWords(parts)
