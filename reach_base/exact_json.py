"""The one JSON codec. Integers stay `int` and other numbers become `Decimal`, so no digit is lost."""

import hashlib
import re
from decimal import Decimal, DecimalException
from typing import Any

import msgspec
import simplejson

from reach_base.deadline import checkpoint, paced
from reach_base.event_loop import BYTES_A_STEP, will_take
from reach_base.problems import (
    INVISIBLE,
    InvalidInput,
    Problem,
    character_name,
    field_path,
    invalid,
    printable,
    raise_if_any,
)

MAX_DEPTH = 64
# Far beyond any id or amount, and small enough that arithmetic on a caller's number stays instant.
MAX_DIGITS = 1000
# Parsing this much takes some milliseconds.
LONG_TEXT = 100_000

_INTEGER_LIMIT = 10**MAX_DIGITS
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_NOT_JSON = {
    ("```",): "a Markdown fence (```)",
    ("//", "/*"): "a comment",
    ("NaN", "Infinity", "-Infinity"): "NaN or Infinity, which is no JSON number,",
    ("“", "”"): "a curly quote",
}
_decoder = simplejson.JSONDecoder(parse_float=Decimal)


def dumps(value: Any) -> bytes:
    """Write compact JSON. Signatures and digests are made of these bytes, so their spelling must never change."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        # A service may send half a surrogate pair, which msgspec refuses. It is written as the escape that it came as.
        return simplejson.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def as_text(value: Any) -> str:
    """Text as itself, and any other value as JSON."""
    return value if isinstance(value, str) else dumps_text(value)


def _plain_text(value: Any) -> str:
    """Convert a subclass of `str`, such as Django's safe strings, which msgspec does not write by itself."""
    if not isinstance(value, str):
        raise TypeError(f"A {type(value).__name__} is not JSON.")
    return "".join(value)


def _bare_digits(number: Decimal) -> msgspec.Raw:
    """What msgspec's own format "number" writes. That never leaves C, so a million would hold up every other thread."""
    return msgspec.Raw(str(number))


_encoder = msgspec.json.Encoder(decimal_format=_bare_digits, enc_hook=_plain_text)


def loads(data: bytes | str) -> Any:
    """Parse JSON that a service sent or that we stored. Raises `InvalidInput`."""
    will_take(len(data) // BYTES_A_STEP)
    return _decode(_decoder if len(data) < LONG_TEXT else _pausing_decoder, data)


def loads_strict(data: bytes | str, max_depth: int = MAX_DEPTH) -> Any:
    """Parse JSON from a caller, also refusing repeated keys and whatever `value_problems` finds."""
    will_take(len(data) // BYTES_A_STEP)
    value = _decode(_strict_decoder, data)
    raise_if_any(value_problems(value, max_depth))
    return value


def canonical(value: Any) -> bytes:
    """Return bytes that are equal for equal values, whatever the order of keys or the spelling of numbers."""
    return dumps(_normalised(value))


def digest(value: Any) -> bytes:
    return hashlib.sha256(canonical(value)).digest()


def same(one: Any, other: Any) -> bool:
    """Equality as JSON has it. To Python, `True == 1`."""
    return one == other and canonical(one) == canonical(other)


def number_text(number: int | Decimal) -> str:
    """A number as plain digits, for places such as URLs where `1E-7` would be misread."""
    return format(number, "f") if isinstance(number, Decimal) else str(number)


def value_problems(value: Any, max_depth: int = MAX_DEPTH) -> list[Problem]:
    """The first thing in a value that is too deep, too long a number, or text no database can hold."""
    first = _first_problem(value, (), max_depth)
    return [first] if first else []


def _first_problem(value: Any, path: tuple[str | int, ...], max_depth: int) -> Problem | None:
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            what = "a NUL character" if found[0] == "\x00" else "half of a surrogate pair"
            return Problem(field_path(path), f"contains {what}")
    elif isinstance(value, (dict, list)):
        if len(path) >= max_depth:
            return Problem(field_path(path[:4]), f"is nested more than {max_depth} levels deep")
        for key, item in paced(value.items()) if isinstance(value, dict) else enumerate(paced(value)):
            bad_key = isinstance(key, str) and _UNSTORABLE.search(key)
            if problem := _first_problem(key if bad_key else item, (*path, key), max_depth):
                return problem
    elif _too_long(value):
        return Problem(field_path(path), f"is a number of more than {MAX_DIGITS} digits")
    return None


def _too_long(value: Any) -> bool:
    if isinstance(value, Decimal):
        _, digits, exponent = value.as_tuple()
        return not isinstance(exponent, int) or max(len(digits) + max(exponent, 0), -exponent) > MAX_DIGITS
    return isinstance(value, int) and abs(value) >= _INTEGER_LIMIT


def _decode(decoder: simplejson.JSONDecoder, data: bytes | str) -> Any:
    try:
        return decoder.decode(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8 text (byte {error.start})"
    except simplejson.JSONDecodeError as error:
        cause = f"is not valid JSON: {_syntax_problem(error)}"
    except RecursionError:
        cause = "is nested too deeply"
    except (ValueError, DecimalException):
        cause = f"holds a number of more than {MAX_DIGITS} digits"
    raise invalid(cause)


def _syntax_problem(error: simplejson.JSONDecodeError) -> str:
    """Describe a syntax error by what stands there, if that is a usual mistake, or else in the library's words."""
    rest = error.doc[error.pos : error.pos + 9]
    if not rest:
        return str(error) if error.doc.strip() else "it is empty"
    named = (what for starts, what in _NOT_JSON.items() if rest.startswith(starts))
    what = character_name(rest[0]) if rest[0] in INVISIBLE else next(named, None)
    return f"it has {what} at line {error.lineno} column {error.colno}" if what else str(error)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InvalidInput(Problem(printable(key), "is given twice"))
        result[key] = value
    return result


_strict_decoder = simplejson.JSONDecoder(parse_float=Decimal, object_pairs_hook=_without_repeats)


def _after_checkpoint(value: Any) -> Any:
    checkpoint()
    return value


# The plain decoder never leaves C, so it would hold up every other thread, and run on past a deadline.
_pausing_decoder = simplejson.JSONDecoder(
    parse_float=lambda text: _after_checkpoint(Decimal(text)), object_hook=_after_checkpoint
)


def _normalised(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalised(value[key]) for key in paced(sorted(value))}
    if isinstance(value, (list, tuple)):
        return [_normalised(item) for item in paced(value)]
    if isinstance(value, Decimal):
        # `Decimal.normalize` would round to the context's 28 digits.
        return int(value) if value == int(value) else Decimal(number_text(value).rstrip("0"))
    return value
