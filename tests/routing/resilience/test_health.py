import random
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from routing.resilience.health import HEALTHY_ABOVE, Health, Observation

NOW = 1_000_000.0


def seen(*failures, health=None, at=NOW, seconds=0.02, probe=False):
    return reduce(Health.after, (Observation(at, seconds, failed, probe) for failed in failures), health or Health())


def test_a_new_service_is_healthy_and_survives_one_failure_but_not_two():
    assert Health().score(NOW) == 100
    assert seen(True).score(NOW) > HEALTHY_ABOVE >= seen(True, True).score(NOW)


def test_slowness_costs_points_and_time_forgives_failures():
    assert seen(False, seconds=3).score(NOW) < HEALTHY_ABOVE
    assert seen(*[True] * 9).score(NOW + 120) > HEALTHY_ABOVE


def test_a_breaker_opens_waits_longer_each_time_and_closes_on_a_good_probe():
    opened = seen(*[True] * 10)
    assert [opened.breaker(NOW + seconds) for seconds in (0, 4.9, 5)] == ["open", "open", "half_open"]
    assert seen(False, health=opened, at=NOW + 6).breaker(NOW + 6) == "half_open", "a straggler is no probe"

    again = seen(True, health=opened, at=NOW + 5, probe=True)
    assert again.open_until == NOW + 15

    closed = seen(False, health=again, at=NOW + 15, probe=True)
    assert seen(True, health=closed, at=NOW + 15).breaker(NOW + 15) == "closed"


def test_a_breaker_opens_for_mostly_failing_calls_and_never_for_flaky_ones():
    assert seen(*[True, True, True, False] * 8).breaker(NOW) == "open"
    chance = random.Random(1)
    assert seen(*(chance.random() < 0.1 for _ in range(20_000))).breaker(NOW) == "closed"


@given(st.lists(st.tuples(st.floats(-1, 40), st.floats(0, 600), st.booleans(), st.booleans()), max_size=80))
def test_the_score_stays_in_range_and_a_breaker_is_never_open_for_long(steps):
    health, now, latest = Health(), NOW, NOW
    for gap, seconds, failed, probe in steps:
        now += gap
        health, latest = health.after(Observation(now, seconds, failed, probe)), max(latest, now)
        assert 0 <= health.score(now) <= 100
        assert health.breaker(latest + 30) != "open"
