"""A message as plain lines, in which nobody's words can act as markup, a link, a mention or a header."""

import re

from reach_base.messages.base import Message
from reach_base.problems import printable

CUT = "… [cut]"
TITLE_BYTES = 300
VALUE_BYTES = 1500
_SHORTEST_VALUE_BYTES = 40

# Full-width forms read the same and mean nothing to any vendor's parser, in whichever field they land.
_FULL_WIDTH = str.maketrans("<>&@", "＜＞＆＠")
# Chat and mail programs make links of addresses even in plain text, and mail headers decode =?...?= words.
_LIVE = re.compile(
    r":(?=//)"  # a URL
    r"|(?<=\w)[.](?=[^\W\d_]{2})|(?<=[a-z0-9])[。．｡](?=[a-z]{2})"  # a host name
    r"|(?<=\d)[.](?=\d+[.]\d+[.]\d)"  # an IP address
    r"|\\(?=\\)"  # a network share
    r"|(?<==)[?]",
    re.IGNORECASE,
)


def inert(text: str, limit: int) -> str:
    """Return one harmless line of at most `limit` bytes. `https://a.example` becomes `https[:]//a[.]example`."""
    line = printable(text[: limit + 1], limit + 1).translate(_FULL_WIDTH)
    return _cut(_LIVE.sub(r"[\g<0>]", line), limit)


def title_of(message: Message) -> str:
    return inert(message.title, TITLE_BYTES)


def label_of(message: Message) -> str:
    # Slack's limit for a button is the lowest.
    return inert(message.link_label or "Open", 75)


def facts_of(message: Message, limit: int) -> str:
    """Write the facts in at most `limit` bytes. The longest are cut first, so that one cannot push the others out."""
    longest = VALUE_BYTES
    while True:
        lines = ((label and f"{inert(label, longest)}: ") + inert(value, longest) for label, value in message.facts)
        text = "\n".join(lines)
        if len(text.encode()) <= limit or longest <= _SHORTEST_VALUE_BYTES:
            return _cut(text, limit)
        longest = longest * 3 // 4


def whole_text(message: Message, limit: int) -> str:
    """Write the title, facts and link in at most `limit` bytes, cutting the facts to fit."""
    title, link = title_of(message), message.link and f"{label_of(message)}: {message.link}"
    bytes_left = limit - len(f"{title}\n\n\n\n{link}".encode())
    return "\n\n".join(filter(None, (title, facts_of(message, bytes_left), link)))


def _cut(text: str, limit: int) -> str:
    if len(data := text.encode()) <= limit:
        return text
    return data[: max(0, limit - len(CUT.encode()))].decode(errors="ignore") + CUT
