"""Identifiers for rows that are written at a high rate."""

import re
import time
from datetime import UTC, datetime, timedelta

from reach_base.encryption import random_bytes

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The leading zero holds until the year 2527.
_ID = re.compile("0[0-9a-f]{31}")


def new_id() -> str:
    """32 hex digits. The time comes first, so that new rows land together at the end of an index."""
    return f"{time.time_ns() // 1_000_000:012x}{random_bytes(10).hex()}"


def time_in(identifier: object) -> datetime | None:
    """The millisecond that an id begins with, or None if it is not such an id."""
    if isinstance(identifier, str) and _ID.fullmatch(identifier):
        return _EPOCH + timedelta(milliseconds=int(identifier[:12], 16))
    return None
