"""Keeps secrets out of whatever is shown or stored in clear."""

import base64
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from html.entities import html5
from typing import Any

MASK = "[redacted]"
# A shorter secret is masked only where it stands alone, or it would blot out parts of ordinary words.
DISTINCTIVE_LENGTH = 8

_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|passcode|secret|authorization|credential|cookie|(api|access|private)_?key"
    r"|(^|_)(pwd|pin|otp|cvv|cvc)($|_)|(?<!page_)(?<!next_)token$|密码|密钥"
)
_LABEL_KEYS = frozenset(("name", "Name", "key", "Key"))
_VALUE_KEYS = frozenset(("value", "Value", "values", "Values"))
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_OWN_KEY = re.compile(r"reach_[A-Za-z0-9]{40}|(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}", re.ASCII)
# Each call repeats the same few names. A caller can also send a name a megabyte long, which must not be kept.
REMEMBERED_NAME_LENGTH = 64


def looks_secret(name: str) -> bool:
    return (_looks_secret if len(name) <= REMEMBERED_NAME_LENGTH else _looks_secret.__wrapped__)(name)


@lru_cache(maxsize=4096)
def _looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(in_words(name)))


def secret_keys(fields: dict[str, Any]) -> set[str]:
    """Those that look secret, and the value in a pair such as `{"name": "Authorization", "value": ...}`."""
    keys = set(filter(looks_secret, fields))
    if values := fields.keys() & _VALUE_KEYS:
        labels = (fields[key] for key in fields.keys() & _LABEL_KEYS)
        if any(isinstance(label, str) and looks_secret(label) for label in labels):
            keys |= values
    return keys


def in_words(name: str) -> str:
    """`apiKey` and `API-Key` become `api_key`."""
    return _WORD_BREAK.sub("_", name).lower()


def redact(value: Any) -> Any:
    """A copy without the values of secret-looking fields, and without Agent-Reach's keys or any JWT."""
    if isinstance(value, dict):
        secret = secret_keys(value)
        return {redact(key): MASK if key in secret else redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _OWN_KEY.sub(MASK, value) if isinstance(value, str) else value


class Scrubber:
    """Masks known secrets, in the spellings in which a service may echo them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        known = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, known))) if known else None
        self._numbers = {secret for secret in known if secret.isdigit()}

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


@lru_cache(maxsize=1024)
def _pattern(secret: str) -> str:
    raw = secret.encode()
    escaped = "".join(map(_character_pattern, secret))
    # UTF-16 that was taken for a narrower charset has a NUL beside each letter.
    wide = "\x00".join(map(re.escape, secret))
    if len(secret) < DISTINCTIVE_LENGTH:
        return rf"(?<![A-Za-z0-9])(?:{escaped}|{wide}|{_base64_pattern(raw, 0)}[A-Za-z0-9]?)(?![A-Za-z0-9])"
    return "|".join([escaped, wide, *(_base64_pattern(raw, offset) for offset in range(3))])


@lru_cache
def _character_pattern(character: str) -> str:
    """The character, or its escape in a URL, JSON or HTML, also when escaped once more."""
    if character.isascii() and character.isalnum():
        return character
    code, units = ord(character), character.encode("utf-16-be").hex(" ", 2).split()
    names = [name for name, text in html5.items() if text == character and name.endswith(";")]
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        rf"\\{{1,4}}x{code:02x}",
        f"&(?:amp;)?(?:{'|'.join([f'#x0*{code:x};', f'#0*{code};', *names])})",
    ]
    short = {" ": r"|\+", "\n": r"|\\{1,4}n", "\r": r"|\\{1,4}r", "\t": r"|\\{1,4}t"}.get(character, "")
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{0,3}}{re.escape(character)}{short})"


def _base64_pattern(raw: bytes, offset: int) -> str:
    """Inside longer encoded text, the secret starts at one of three offsets. These letters depend on it alone."""
    letters = base64.b64encode(bytes(offset) + raw).decode()[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
    alternatives = {"+": "(?:[+-]|%2[Bb])", "/": r"(?:\\?/|_|%2[Ff])"}
    return "".join(alternatives.get(letter, letter) for letter in letters)
