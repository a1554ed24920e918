"""Values on their way to and from MySQL and MariaDB."""

from decimal import Decimal
from typing import Any

from pymysql import converters
from pymysql.constants import FIELD_TYPE

from reach_base import exact_json
from registry.adapters.errors import BusinessRefusal
from registry.adapters.payloads import blob
from registry.adapters.sql import values
from registry.adapters.sql.rows import json_cell

# The widest DECIMAL that both have.
MAX_DIGITS, MAX_PLACES = 65, 30

_INTEGERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")
# A type that is not listed stays the server's text, as do zero dates and times of over 24 hours.
CONVERSIONS: dict[Any, Any] = {
    **converters.encoders,
    **{getattr(FIELD_TYPE, name): int for name in _INTEGERS},
    **{getattr(FIELD_TYPE, name): values.number for name in ("DECIMAL", "NEWDECIMAL", "FLOAT", "DOUBLE")},
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), lambda text: text.replace(" ", "T")),
    FIELD_TYPE.BIT: int.from_bytes,
    FIELD_TYPE.JSON: json_cell,
}


def loaded(value: Any) -> Any:
    return blob(value) if isinstance(value, bytes) else value


def literal(name: str, value: Any) -> str:
    """Text is written in hex, which no SQL mode or character set can read as anything else."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, int | Decimal):
        whole, _, fraction = exact_json.number_text(value).lstrip("-").partition(".")
        if len(fraction) > MAX_PLACES or len(whole) + len(fraction) > MAX_DIGITS:
            message = f"{name}: has more digits than MySQL can hold in a number, and was refused rather than rounded."
            raise BusinessRefusal(message, code="inexact_number")
        return exact_json.number_text(value)
    if values.is_blob(value):
        return f"_binary X'{values.blob_bytes(value).hex()}'"
    text = exact_json.as_text(value)
    return f"_utf8mb4 X'{text.encode().hex()}'"
