"""What is told beside a result, in `meta.more` and `meta.headers`, without what the capability's masks hide."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus

from reach_base import exact_json
from reach_base.deadline import paced
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, MASK
from registry.adapters import lists
from registry.adapters.base import Reply
from registry.snapshot.shaping import Shaping
from routing.results.fields import InvalidResult, rename_fields
from routing.results.masking import Masker

# A cursor or a header is about the first or last records of a list, so only these are searched for hidden values.
_ITEMS_AT_EACH_END = 10
_DIGEST = re.compile("[A-Za-z0-9+/]{8}")
_BASE64 = re.compile("[A-Za-z0-9+/_-]{4,}")


def meta_beside(reply: Reply, scrub: Callable[[Any], Any], shaping: Shaping) -> dict[str, Any]:
    """Give the `more` and `headers` of a reply's `meta`. Secrets that `scrub` knows are taken out too."""
    if not (reply.more or reply.headers):
        return {}
    reply = reply.scrubbed_beside(scrub)
    try:
        return _told(reply, _Hidden(reply.value, shaping) if shaping.masks else None)
    except (TimeoutError, RecursionError):
        raise InvalidResult("The reply is withheld, as what came with it could not be masked.") from None


def _told(reply: Reply, hidden: "_Hidden | None") -> dict[str, Any]:
    meta: dict[str, Any] = {}
    if more := reply.more:
        total, following = more.total, more.next
        if hidden and total is not None and hidden.hides_total(total):
            total = None
        if hidden and following and not all(hidden.shows(name, value) for name, value in following.items()):
            following = None
        meta["more"] = {"total": total, "next": following}
    if reply.headers:
        told = reply.headers.items()
        meta["headers"] = {name: MASK if hidden and hidden.is_in(name, value) else value for name, value in told}
    return meta


class _Hidden:
    """The values that a capability's masks hide in one reply, and those that they leave."""

    def __init__(self, value: Any, shaping: Shaping) -> None:
        self._shaping = shaping
        sample = _ends(value)
        self._shown = set(_texts(self._masked(rename_fields(sample, shaping.renames))))
        self._hidden = set(_texts(sample)) - self._shown - {""}

    def hides_total(self, total: int) -> bool:
        return str(total) in self._hidden or self._changes("total", total)

    def shows(self, name: str, value: Any) -> bool:
        """Whether a parameter for the next page may be told.

        A cursor can hold a record's fields in any encoding, so it is told only if the masked reply has it too.
        """
        if lists.is_count(name) and type(value) is int:
            return True
        in_links = (each for text in self._shown if "?" in text for _, each in parse_qsl(text.partition("?")[2]))
        return (str(value) in self._shown or str(value) in in_links) and not self.is_in(name, str(value))

    def is_in(self, name: str, text: str) -> bool:
        """Whether a header or a cursor is masked by its name or its text, or repeats a hidden value."""
        if name == "etag" and _DIGEST.search(text):
            return True  # Often a hash of the whole body, against which a short hidden value could be guessed.
        readings = list(dict.fromkeys(_readings(text)))
        if any(self._changes(each, readings) for each in (name, name.removeprefix("x-"))):
            return True
        return any(_holds(reading, value) for value in paced(self._hidden) for reading in readings)

    def _changes(self, name: str, value: Any) -> bool:
        return bool(self._masked({name: value}) != {name: value})

    def _masked(self, value: Any) -> Any:
        return Masker(self._shaping).masked(value, self._shaping.masks_at_top)


def _ends(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _ends(item) for name, item in paced(value.items())}
    if not isinstance(value, list):
        return value
    return [_ends(item) for item in (*value[:_ITEMS_AT_EACH_END], *value[_ITEMS_AT_EACH_END:][-_ITEMS_AT_EACH_END:])]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in paced(value.values() if isinstance(value, dict) else value):
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield exact_json.as_text(value)


def _readings(text: str) -> Iterator[str]:
    """Yield a text as it is, without a URL's escapes, and each part of it that is text in base64."""
    yield text
    yield (unescaped := unquote_plus(text))
    for word in _BASE64.findall(unquote(text)) + _BASE64.findall(unescaped.replace("/", " ")):
        with suppress(ValueError):
            yield base64.urlsafe_b64decode(word + "==").decode()


def _holds(text: str, value: str) -> bool:
    """A short value counts only where it stands alone, or it would be found in every long id."""
    if value not in text:
        return False
    return len(value) >= DISTINCTIVE_LENGTH or bool(re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text))
