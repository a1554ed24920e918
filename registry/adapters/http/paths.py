"""Path templates such as `/orders/{order_id}`. No value can leave its segment."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_DOT_SEGMENTS = (".", "..")


def encode_literal(text: str) -> str:
    """Escape what a URL cannot hold, leaving its structure and its escapes as they are."""
    return quote(text, safe="/%:@!$&'()*+,;=?")


def request_target(url: str) -> str:
    parts = urlsplit(url)
    return encode_literal(parts.path or "/") + (f"?{encode_literal(parts.query)}" if parts.query else "")


class PathTemplate:
    def __init__(self, path: str) -> None:
        # Each segment is a list in which literal text and placeholders take turns.
        self._segments = [PLACEHOLDER.split(segment) for segment in path.split("/")]
        for pieces in self._segments:
            pieces[::2] = map(encode_literal, pieces[::2])
        self.placeholders = list(dict.fromkeys(PLACEHOLDER.findall(path)))

    def fill(self, values: Mapping[str, list[str]]) -> tuple[str, list[str]]:
        """The path, with lists joined by commas, and the placeholders whose values would make it lead elsewhere."""
        segments, astray = [], []
        for pieces in self._segments:
            filled = pieces.copy()
            filled[1::2] = [",".join(quote(text, safe="") for text in values[name]) for name in pieces[1::2]]
            segments.append("".join(filled))
            if len(pieces) > 1 and _meaning(segments[-1]) in ("", *_DOT_SEGMENTS):
                astray += pieces[1::2]
        return "/".join(segments), astray


@lru_cache(maxsize=4096)
def path_template(path: str) -> PathTemplate:
    return PathTemplate(path)


def template_problems(path: str) -> Iterator[str]:
    literal = PLACEHOLDER.sub("x", path)
    if not path.startswith("/") or path.startswith("//"):
        yield "must start with one /, as it is added to the service's base_url"
    if "?" in literal or "#" in literal:
        yield "must not contain ? or #; put fixed values in `query`, and map parameters in `params`"
    if "{" in literal or "}" in literal:
        yield "has a brace that is not part of a {placeholder}"
    if not literal.isprintable() or "\\" in literal:
        yield "must not contain backslashes or control characters"
    if _STRAY_PERCENT.search(literal):
        yield "has a % that starts no escape; write %25"
    if any(_meaning(segment) in _DOT_SEGMENTS for segment in literal.split("/")):
        yield "must not contain . or .. segments"


def _meaning(segment: str) -> str:
    # Servlet containers drop what follows a semicolon before they resolve dots.
    return unquote(segment.partition(";")[0])
