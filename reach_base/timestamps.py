"""Times as the API writes them."""

from datetime import UTC, datetime


def timestamp(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
