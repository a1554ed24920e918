from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routing.workflows.schedules.timing import Timing

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
BERLIN = ZoneInfo("Europe/Berlin")
# Changes of an hour, half an hour and two hours, at midnight, and backwards in summer.
ZONES = (
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "America/Santiago",
    "America/Havana",
    "Europe/Dublin",
)
MINUTES = {"0": {0}, "30": {30}, "15,45": {15, 45}, "*/20": {0, 20, 40}, "59": {59}}
HOURS = {"*": range(24), "*/2": range(0, 24, 2), "0": {0}, "1": {1}, "2": {2}, "1-3": {1, 2, 3}, "5": {5}, "23": {23}}


@cache
def clock_changes(zone):
    days = [datetime(2025, 1, 1, tzinfo=UTC) + DAY * count for count in range(365)]
    return [day for day in days if day.astimezone(zone).utcoffset() != (day + DAY).astimezone(zone).utcoffset()]


def watching_the_clock(zone, minute, hour, start, end):
    """The manual's rule, as someone would follow it who looks at the wall once a minute."""
    ticks, highest = [], None
    for moment in (start + MINUTE * count for count in range((end - start) // MINUTE)):
        wall = moment.astimezone(zone).replace(tzinfo=None)
        highest = highest or wall - MINUTE
        first_seen = [highest + MINUTE * count for count in range(1, (wall - highest) // MINUTE + 1)]
        counted = [wall] if "*" in minute + hour else first_seen
        if any(each.minute in MINUTES[minute] and each.hour in HOURS[hour] for each in counted):
            ticks.append(moment)
        highest = max(highest, wall)
    return ticks


@settings(max_examples=60)
@given(st.sampled_from(ZONES), st.integers(0, 1), st.sampled_from([*MINUTES]), st.sampled_from([*HOURS]), st.randoms())
def test_ticks_follow_the_rule_through_every_kind_of_clock_change(name, which, minute, hour, random):
    zone = ZoneInfo(name)
    start = clock_changes(zone)[which] - DAY / 4
    timing, end = Timing(zone, f"{minute} {hour} * * *"), start + 2 * DAY
    expected = watching_the_clock(zone, minute, hour, start, end)
    assert list(takewhile(lambda tick: tick < end, timing.ticks(start - MINUTE))) == expected
    # A restart asks from wherever it happens to be, also from inside the hour that repeats.
    offset = timedelta(seconds=random.uniform(0, 1800))
    for moment in takewhile(lambda each: each < expected[-1], (start + offset + 30 * MINUTE * n for n in range(96))):
        assert timing.after(moment) == min(tick for tick in expected if tick > moment)
    until = start + random.random() * (end - start - MINUTE)
    assert timing.latest(start, until) == max((tick for tick in expected if tick <= until), default=None)


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2025-03-29 12:00", ["30 03:00 CEST", "31 02:30 CEST"]),
        ("30 2 * * *", "2025-10-25 12:00", ["26 02:30 CEST", "27 02:30 CET"]),
        ("0 * * * *", "2025-03-30 00:30", ["30 01:00 CET", "30 03:00 CEST"]),
        ("0 * * * *", "2025-10-26 01:30", ["26 02:00 CEST", "26 02:00 CET", "26 03:00 CET"]),
        ("0 9 L * *", "2025-02-01 00:00", ["28 09:00 CET", "31 09:00 CEST"]),
        ("0 9 LW * *", "2025-05-01 00:00", ["30 09:00 CEST"]),
        ("0 9 * * MON#2", "2025-05-01 00:00", ["12 09:00 CEST"]),
        ("0 9 3 * MON", "2025-05-01 00:00", ["03 09:00 CEST", "05 09:00 CEST"]),
    ],
)
def test_the_manuals_examples(cron, after, expected):
    ticks = Timing(BERLIN, cron).ticks(datetime.fromisoformat(after).replace(tzinfo=BERLIN))
    assert [f"{tick.astimezone(BERLIN):%d %H:%M %Z}" for tick in islice(ticks, len(expected))] == expected


@given(st.sampled_from(ZONES), st.integers(5, 10**6), st.integers(0, 1), st.integers(0, 86_400_000))
def test_an_interval_is_evenly_spaced_from_wherever_it_is_asked(name, seconds, which, milliseconds):
    timing, interval = Timing(ZoneInfo(name), interval_sec=seconds), timedelta(seconds=seconds)
    moment = clock_changes(timing.zone)[which] + timedelta(milliseconds=milliseconds)
    first, second = islice(timing.ticks(moment.astimezone(timing.zone)), 2)
    assert moment < first <= moment + interval and second - first == interval
    assert timing.latest(moment - 400 * DAY, moment) == first - interval
    assert timing.latest(first, first) == first


def test_an_hourly_interval_falls_on_the_zones_own_hour():
    india = ZoneInfo("Asia/Kolkata")
    tick = Timing(india, interval_sec=3600).after(datetime(2030, 5, 5, 10, 10, tzinfo=india))
    assert tick == datetime(2030, 5, 5, 11, 0, tzinfo=india)
