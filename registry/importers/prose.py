"""Shortens Markdown or HTML documentation to a sentence or two of plain text."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

# Listings are paid for in tokens on every turn of every agent.
MAX_DESCRIPTION_LENGTH = 300
MAX_FIELD_LENGTH = 160
# Two sentences are found well within this, and the rest need not be parsed.
_READ_LENGTH = 3000

# Indented text is a docstring's margin, and `> 0` is more often a comparison than a quotation.
_markdown = MarkdownIt("commonmark").enable("table").disable(["code", "html_block", "blockquote"])
_HIDDEN = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|^ *> ?(?=[A-Z*])", re.DOTALL | re.MULTILINE)
# Only real tags, so that `List<Order>` and `<id>` stay.
_ATTRIBUTES = r"(\s+[\w-]+\s*=[^>]*|\s*/?)>"
_INLINE_TAG = re.compile(rf"<!--|</?(a|b|i|u|em|strong|code|tt|span|font|small|sup|sub|img){_ATTRIBUTES}", re.I)
_BLOCK_TAG = re.compile(rf"</?(p|br|hr|div|pre|[uod]l|li|h\d|table|t[rdh]|tbody|thead|blockquote){_ATTRIBUTES}", re.I)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.) (?![a-z])|(?<=[。！？])")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@lru_cache(maxsize=4096)
def describe_operation(summary: str, details: str) -> str:
    headline, sentences = _sentences(summary)[:2], _sentences(details)
    if len(headline) == 1 and sentences:
        # Generators often repeat the summary as the first sentence.
        repeated = _words(headline[0]) in _words(sentences[0])
        headline = [] if repeated else [_ended(headline[0])]
    return _joined([*headline, *sentences][:2], MAX_DESCRIPTION_LENGTH)


@lru_cache(maxsize=4096)
def describe_field(text: str) -> str:
    return _joined(_sentences(text)[:2], MAX_FIELD_LENGTH)


def one_line(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub(" ", unicodedata.normalize("NFC", text)).split())


def _joined(sentences: list[str], limit: int) -> str:
    both = re.sub("(?<=[。！？]) ", "", " ".join(sentences))
    text = both if len(both) <= limit else sentences[0]
    return text if len(text) <= limit else re.sub(r" \S{0,20}$", "", text[: limit - 1]) + "…"


def _words(sentence: str) -> str:
    return re.sub(r"\W", "", sentence.lower())


def _ended(sentence: str) -> str:
    if not sentence[-1].isalnum() and sentence[-1] not in ")'\"":
        return sentence
    return sentence + ("。" if "\u4e00" <= sentence[-1] <= "\u9fff" else ".")


def _sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(_plain(text[:_READ_LENGTH])) if sentence.strip()]


def _plain(text: str) -> str:
    blocks: dict[str, list[str]] = {"paragraph_open": [], "heading_open": []}
    for opening, token in pairwise(_markdown.parse(_HIDDEN.sub("", text))):
        if opening.type in blocks and (line := one_line("".join(_inline_text(token.children or [])))):
            in_list = opening.level > 0 and line[-1].isalnum()
            blocks[opening.type].append(f"{line};" if in_list else line)
    lines = blocks["paragraph_open"] or blocks["heading_open"]
    return " ".join([*map(_ended, lines[:-1]), *lines[-1:]]).removesuffix(";")


def _inline_text(tokens: list[Token]) -> Iterator[str]:
    previous, arithmetic = "", False
    for token in tokens:
        tag = token.content if token.type == "html_inline" else ""
        if token.type == "em_open":
            arithmetic = previous[-1:].isalnum() and previous[-1:].isascii()
        if token.type in ("em_open", "em_close"):
            previous = token.markup if arithmetic else ""  # price*qty*rate
        elif token.type in ("softbreak", "hardbreak") or _BLOCK_TAG.match(tag):
            previous = " "
        elif token.type == "image" or _INLINE_TAG.match(tag):
            previous = ""
        else:
            previous = token.content
        yield previous
