"""Keeps secrets out of whatever is shown or stored in clear."""

import base64
import html
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[redacted]"
# A shorter secret is masked only where it stands alone, or it would blot out parts of ordinary words.
DISTINCTIVE_LENGTH = 8

_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|authorization|credential|cookie|(api|access|private)_?key"
    r"|(^|_)(pwd|pin|otp|cvv|cvc)($|_)|(?<!page_)(?<!next_)token$|密码|密钥"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_OWN_KEY = re.compile(r"reach_[A-Za-z0-9]{40}|(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}")


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()))


def redact(value: Any) -> Any:
    """A copy without the values of secret-looking fields, and without Agent-Reach's keys or any JWT."""
    if isinstance(value, dict):
        return {redact(key): MASK if looks_secret(key) else redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _OWN_KEY.sub(MASK, value) if isinstance(value, str) else value


class Scrubber:
    """Masks known secrets, in the spellings in which a service may echo them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
        patterns = [_pattern(spelling) for spelling in sorted(spellings, key=len, reverse=True)]
        self._pattern = re.compile("|".join(patterns)) if patterns else None
        self._numbers = {spelling for spelling in spellings if spelling.isdigit()}

    def __call__(self, value: Any) -> Any:
        return value if self._pattern is None else self._scrub(value, self._pattern)

    def _scrub(self, value: Any, pattern: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            return pattern.sub(MASK, value)
        if isinstance(value, dict):
            return {pattern.sub(MASK, key): self._scrub(item, pattern) for key, item in value.items()}
        if isinstance(value, list):
            return [self._scrub(item, pattern) for item in value]
        if self._numbers and isinstance(value, int | Decimal) and str(value) in self._numbers:
            return MASK
        return value


def _spellings(secret: str) -> set[str]:
    in_urls = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    in_json = json.dumps(secret)[1:-1]
    raw = secret.encode()
    return {
        secret,
        *in_urls,
        *(re.sub("%..", lambda escape: escape[0].lower(), spelling) for spelling in in_urls),
        in_json,
        in_json.replace("/", "\\/"),
        html.escape(secret),
        html.escape(secret).replace("&#x27;", "&#39;"),
        base64.b64encode(raw).decode().rstrip("="),
        base64.urlsafe_b64encode(raw).decode().rstrip("="),
    }


def _pattern(spelling: str) -> str:
    escaped = re.escape(spelling)
    return escaped if len(spelling) >= DISTINCTIVE_LENGTH else rf"(?<![A-Za-z0-9]){escaped}(?![A-Za-z0-9])"
