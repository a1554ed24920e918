"""The JSON forms of values that JSON lacks, the same for every database."""

import base64
from decimal import Decimal
from typing import Any


def is_blob(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() == {"encoding", "data"}
        and value["encoding"] == "base64"
        and isinstance(value["data"], str)
    )


def blob_bytes(value: dict[str, str]) -> bytes:
    """Raises `ValueError`."""
    return base64.b64decode(value["data"], validate=True)


def number(text: str) -> Decimal | str:
    """The number that a text spells, or `NaN`, `Infinity` or `-Infinity` as text."""
    value = Decimal(text)
    return value if value.is_finite() else str(value)
