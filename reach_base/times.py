"""Times as the API writes them, the names of time zones, and where a zone's days begin."""

from datetime import UTC, date, datetime, time, tzinfo
from functools import cache
from zoneinfo import available_timezones


def timestamp(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


@cache
def zone_names() -> frozenset[str]:
    """The IANA names. `localtime` is left out, since it would mean something else on each host."""
    return frozenset(available_timezones() - {"localtime"})


def start_of_day(day: date, zone: tzinfo) -> datetime:
    """The first moment of a day in a zone, in UTC. A day ends where the next starts, which may not be 24 hours on."""
    return datetime.combine(day, time(), zone).astimezone(UTC)
