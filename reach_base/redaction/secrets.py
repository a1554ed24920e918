"""Keeps secrets, and people's bank and identity details, out of what is shown or recorded."""

import base64
import re
import threading
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from html.entities import html5
from typing import Any

from reach_base.deadline import paced
from reach_base.event_loop import will_take
from reach_base.long_text import substitute

MASK = "[redacted]"
# A shorter secret is masked only where it stands alone, or it would blot out parts of ordinary words.
DISTINCTIVE_LENGTH = 8
# This many bytes give at least seven letters of base64, which do not turn up by chance.
_DISTINCTIVE_IN_BASE64 = 6
# In the steps that `will_take` counts: compiling one character of a secret, and searching one of a text for a secret.
_STEPS_TO_COMPILE, _STEPS_TO_SEARCH = 3, 0.005
# An escape such as `%3D` or `\n` ends in a letter or digit, and yet is no part of the word after it.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=%25[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"

_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|passcode|secret|authorization|credential|cookie|(api|access|private)_?key"
    r"|(^|_)(pwd|pin|otp|cvv|cvc)($|_)|(?<!page_)(?<!next_)token$|密码|密钥"
)
# These are nobody's login, so a service's configuration may name them, but the history does not show them.
_PRIVATE_NAME = re.compile(
    r"""(?:
        [ib]ban | bank_?(?:account|acct|acc|details) | (?:account|acct|routing)_?(?:no|nr|num|number) | sort_?code
      | passport(?:_?id)? | driv(?:er|er_?s|ing)_?licen[cs]e(?:_?id)? | tax(?:payer)?_?(?:id|no|number) | aadhaa?r
      | national_?insurance | (?:^|_)(?:id|identity|nhs)_?(?:no|number) | identity_?(?:card|document)
      | (?:national|resident)_?id | (?:^|_)(?:id_?card|ssn) | social_?security
      | (?:security|challenge|recovery)_?(?:question_?)?answer | security_?question | maiden_?name
      | (?:^|_)dob | date_?of_?birth | birth_?(?:date|day)
    )(?:_?(?:no|nr|num|number|code))?s?(?:_?\d+)?$
    | (?:[银銀]行|[收付]款|[对對]公)[账帐賬帳][号號户戶] | [银銀]行卡 | [护護]照 | [驾駕][驶駛]?[证證照]
    | 身份[证證] | [证證]件[号號] | 社保[号號] | [税稅][号號] | 纳税人识别号
    | 密保 | 安全(?:问题|問題|答案) | 出生(?:日期|年月) | 生日""",
    re.VERBOSE,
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


def looks_sensitive(name: str) -> bool:
    """Whether it looks like the name of a secret, or of a person's bank or identity details."""
    return (_looks_sensitive if len(name) <= REMEMBERED_NAME_LENGTH else _looks_sensitive.__wrapped__)(name)


@lru_cache(maxsize=4096)
def _looks_sensitive(name: str) -> bool:
    words = in_words(name)
    return bool(_SECRET_NAME.search(words) or _PRIVATE_NAME.search(words[-REMEMBERED_NAME_LENGTH:]))


def keys_to_hide(fields: dict[str, Any], is_telling: Callable[[str], bool] = looks_sensitive) -> set[str]:
    """The keys with a telling name, and that of the value in a pair like `{"name": "Cookie", "value": ...}`."""
    keys = set(filter(is_telling, fields))
    if values := fields.keys() & _VALUE_KEYS:
        labels = (fields[key] for key in fields.keys() & _LABEL_KEYS)
        if any(isinstance(label, str) and is_telling(label) for label in labels):
            keys |= values
    return keys


def in_words(name: str) -> str:
    """`apiKey` and `API-Key` become `api_key`."""
    return _WORD_BREAK.sub("_", name).lower()


def redact(value: Any) -> Any:
    """A copy without the values of secret-looking fields, and without Agent-Reach's keys or any JWT."""
    if isinstance(value, dict):
        secret = keys_to_hide(value, looks_secret)
        return {redact(key): MASK if key in secret else redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _OWN_KEY.sub(MASK, value) if isinstance(value, str) else value


class Scrubber:
    """Masks known secrets, in the spellings in which a service may echo them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._known = known = sorted(set(filter(None, secrets)), key=len, reverse=True)
        # Compiled at first use, so that making a scrubber under a lock holds up nobody.
        self._pattern: re.Pattern[str] | None = None
        self._compiling = threading.Lock()
        self._numbers = {secret for secret in known if secret.isdigit()}
        # No spelling is shorter than the secret, and most keys and values are.
        self._shortest = len(known[-1]) if known else 0

    def __call__(self, value: Any) -> Any:
        if self._known and self._pattern is None:
            will_take(_STEPS_TO_COMPILE * sum(map(len, self._known)))
            with self._compiling:
                self._pattern = self._pattern or re.compile("|".join(map(_pattern, self._known)))
        return value if self._pattern is None else self._scrub(value, self._pattern)

    def _scrub(self, value: Any, pattern: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            if len(value) < self._shortest:
                return value
            will_take(_STEPS_TO_SEARCH * len(value) * len(self._known))
            return substitute(pattern, MASK, value)
        if isinstance(value, dict):
            return {
                key if len(key) < self._shortest else self._scrub(key, pattern): self._scrub(item, pattern)
                for key, item in paced(value.items())
            }
        if isinstance(value, list | tuple):
            return [self._scrub(item, pattern) for item in paced(value)]
        if self._numbers and isinstance(value, int | Decimal) and str(value) in self._numbers:
            return MASK
        return value


@lru_cache(maxsize=1024)
def _pattern(secret: str) -> str:
    raw = secret.encode()
    escaped = "".join(map(_character_pattern, secret))
    # UTF-16 that was taken for a narrower charset has a NUL beside each letter.
    wide = "\x00".join(map(re.escape, secret))
    encoded = [_base64_pattern(raw, offset) for offset in range(3)]
    if len(secret) >= DISTINCTIVE_LENGTH:
        return "|".join([escaped, wide, *encoded])
    alone = rf"{_WORD_START}(?:{escaped}|{wide}|{encoded[0]}[A-Za-z0-9]?)(?![A-Za-z0-9])"
    return "|".join([alone, *encoded]) if len(raw) >= _DISTINCTIVE_IN_BASE64 else alone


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
    """The base64 letters that depend on the secret alone, when it starts at this offset inside longer text."""
    letters = base64.b64encode(bytes(offset) + raw).decode()[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
    alternatives = {"+": "(?:[+-]|%2[Bb])", "/": r"(?:\\?/|_|%2[Ff])"}
    return "".join(alternatives.get(letter, letter) for letter in letters)
