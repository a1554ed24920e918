"""The standard library's XML-RPC codec, made exact and kept from resolving entities."""

import base64
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from xml.parsers.expat import ExpatError
from xmlrpc.client import MAXINT, MININT, Fault, Marshaller, ResponseError, Unmarshaller

from defusedxml.xmlrpc import DefusedExpatParser

from reach_base import exact_json, reply_limits
from reach_base.deadline import checkpoint
from reach_base.problems import field_path
from reach_base.text import charsets
from registry.adapters import errors, payloads, placeholders
from registry.adapters.http.outcomes import MAX_REPLY_DEPTH

TYPES = ("dateTime", "base64", "double")


class Unreadable(Exception):
    pass


def typed(value: Any, types: Mapping[str, str], path: placeholders.Path = ()) -> Any:
    """Convert the values that `types` names to dates, bytes or doubles. Raises `InvalidInput`."""
    kind = types.get(next((step for step in reversed(path) if isinstance(step, str)), ""))
    if isinstance(value, list):
        return [typed(item, types, (*path, place)) for place, item in enumerate(value)]
    if kind == "base64" and value is not None:
        return payloads.encoded(field_path(path), value, "binary")
    if kind and value is not None:
        return _date(value, path) if kind == "dateTime" else _double(value, path)
    if isinstance(value, dict):
        return {key: typed(item, types, (*path, key)) for key, item in value.items()}
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise placeholders.invalid_value(path, "is beyond XML-RPC's 64-bit integers")
    return value


def call(method: str, arguments: list[Any]) -> bytes:
    # A parser would turn a bare carriage return into a line feed.
    params = _Writer(allow_none=True).dumps(tuple(arguments)).replace("\r", "&#13;")
    return f'<?xml version="1.0"?>\n<methodCall><methodName>{method}</methodName>\n{params}</methodCall>'.encode()


def result(body: bytes, charset: str | None) -> Any:
    """Parse a response. Raises `Fault`, `Unreadable`, or `ServiceFault` for too many values."""
    with errors.counting_values():
        reply_limits.admit_xml(body)
    reader = _Reader()
    parser = DefusedExpatParser(reader, forbid_dtd=True)
    try:
        charset = charset or charsets.xml_label(body)
        parser.feed(charsets.decode(body, charset) if charset else body)
        parser.close()
        values = list(reader.close())
    except Fault as fault:
        values = [fault.faultCode, fault.faultString]
        raise (Unreadable() if exact_json.value_problems(values) else fault) from None
    except (ExpatError, ResponseError, ValueError, TypeError, LookupError, ArithmeticError):
        raise Unreadable from None
    if reader.getmethodname() or len(values) > 1 or exact_json.value_problems(values, MAX_REPLY_DEPTH):
        raise Unreadable
    return values[0] if values else None


def _date(value: Any, path: placeholders.Path) -> datetime:
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise placeholders.invalid_value(path, "must be a date and time such as 2026-01-31T09:30:00") from None
    if moment.tzinfo or re.search(r"[.,]0*[1-9]", value):
        raise placeholders.invalid_value(path, "must have no time zone or fraction of a second, as XML-RPC has neither")
    return moment


def _double(value: Any, path: placeholders.Path) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        raise placeholders.invalid_value(path, "must be a number")
    return Decimal(value)


class _Writer(Marshaller):
    def _number(self, value: int | Decimal, write: Callable[[str], object]) -> None:
        tag = "double" if isinstance(value, Decimal) else "int" if MININT <= value <= MAXINT else "i8"
        write(f"<value><{tag}>{exact_json.number_text(value)}</{tag}></value>\n")

    dispatch: Any = {**Marshaller.dispatch, int: _number, Decimal: _number}


def _reads(convert: Callable[[str], Any]) -> Callable[[Unmarshaller, str], None]:
    return lambda reader, text: reader.append(convert(text.strip()))


class _Reader(Unmarshaller):
    def start(self, tag: str, attrs: dict[str, str]) -> None:
        checkpoint()
        super().start(tag, attrs)

    dispatch: Any = {
        **Unmarshaller.dispatch,
        **dict.fromkeys(
            ("double", "float", "bigdecimal"), _reads(lambda text: Decimal(text) if Decimal(text).is_finite() else text)
        ),
        "base64": _reads(lambda text: payloads.blob(base64.b64decode("".join(text.split()), validate=True))),
        # Only the dashes are added, as some servers append a zone or a fraction.
        "dateTime.iso8601": _reads(lambda text: re.sub(r"^(\d{4})(\d\d)(\d\d)(?=T)", r"\1-\2-\3", text)),
    }
