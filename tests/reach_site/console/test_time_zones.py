"""Every page is in its viewer's time zone, and nothing else is."""

import random
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from unittest import mock
from zoneinfo import ZoneInfo

import pytest
from django.apps import apps
from django.utils import timezone

from audit import statistics
from audit.models import Tally
from audit.statistics import tallies_between, total
from registry.access.people import password_link
from registry.models import Person
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor
from tests.support import cast, traffic
from tests.support.browser import PASSWORD, log_in, log_in_as_new, open_page

ZONE_PAGE = "/admin/time-zone/"


def zone_of(name):
    return Person.objects.get(username=name).time_zone


def test_the_first_page_is_in_the_browsers_zone_and_a_chosen_zone_stays(browser, gateway, store):
    link = password_link(cast.HOST, cast.person("mei", "auditor"))
    with open_page(browser, gateway.url, timezone_id="Asia/Shanghai") as page:
        page.goto(link[link.index("/admin/") :])
        for box in page.locator("[type=password]").all():
            box.fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url("**/admin/login/")
        homes = []
        page.on("response", lambda response: response.url.endswith("/admin/") and homes.append(response))
        log_in(page, "mei")
        assert "Times are in Asia/Shanghai (UTC+08:00)" in homes[0].text()

        page.goto("/admin/usage/")
        page.get_by_role("link", name="Change time zone").click()
        page.get_by_label("Time zone").select_option("Asia/Kathmandu")
        page.get_by_role("button", name="Save").click()
        page.wait_for_url("**/admin/usage/")
        assert "Asia/Kathmandu (UTC+05:45)" in page.inner_text("#time-zone")

        page.get_by_role("link", name="Change time zone").click()
        page.get_by_role("button", name="Use this browser's: Asia/Shanghai").click()
        page.wait_for_url("**/admin/usage/")
        assert zone_of("mei") == "Asia/Shanghai"

        # As after single sign-on that began at the provider: logged in, without having seen the login page.
        page.context.clear_cookies()
        session = Visitor("ola", "auditor").cookies["reach_session"]
        page.context.add_cookies([{"name": session.key, "value": session.value, "url": gateway.url}])
        page.goto("/admin/", wait_until="commit")
        page.get_by_text("Times are in Asia/Shanghai").wait_for()


def test_a_zone_that_does_not_exist_is_never_used(admin):
    for name in ("Etc/Unknown", "../../etc/passwd", "localtime", ""):
        admin.cookies["reach_time_zone"] = name
        assert "Times are in UTC." in admin.read("/admin/")
        assert "errorlist" in admin.submit(ZONE_PAGE, time_zone=name).text
    assert zone_of("ann") == ""
    Person.objects.update(time_zone="Europe/Atlantis")
    assert "Times are in UTC." in admin.read("/admin/")


def test_a_zone_is_one_persons_and_ends_with_the_request(admin):
    other = Visitor("aud", "auditor")
    assert "Times are in Asia/Kolkata (UTC+05:30)" in admin.submit(ZONE_PAGE, time_zone="Asia/Kolkata").text
    assert "Times are in Asia/Kolkata" in admin.read("/admin/registry/agent/")
    assert timezone.get_current_timezone_name() == "UTC"
    assert "Times are in UTC." in other.read("/admin/")


def calls_on(visitor, day, **query):
    return int(visitor.get("/admin/usage/", {"first_day": day, "last_day": day} | query).context_data["counts"][0][1])


def bars(visitor, period):
    columns = visitor.get("/admin/", {"period": period}).context_data["activity"]["charts"][0]["columns"]
    return {column["time"]: int(column["texts"][0][1].split()[0]) for column in columns}


@pytest.fixture
def clock(teams):
    """Ahead of the real one, so that a server which shares the store prunes nothing."""
    with mock.patch.object(timezone, "now", return_value=timezone.now()) as now:
        yield now


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Asia/Kathmandu", date(2097, 6, 1)),
        ("Pacific/Kiritimati", date(2097, 6, 1)),
        ("America/St_Johns", date(2097, 11, 3)),  # 25 hours
        ("America/Havana", date(2097, 3, 10)),  # No midnight
        ("Australia/Lord_Howe", date(2097, 10, 6)),  # 23 hours and a half
    ],
)
def test_usage_and_charts_count_exactly_the_viewers_days(clock, zone, day):
    rng, noon = random.Random(zone), datetime(day.year, day.month, day.day, 12, tzinfo=UTC)
    times = [noon + timedelta(minutes=minute, seconds=rng.randrange(60)) for minute in range(-1700, 1700, 13)]
    for at in times:
        traffic.calls(1, at=at)
    expected = sum(at.astimezone(ZoneInfo(zone)).date() == day for at in times)

    for days_later in (2, 29, 300):
        clock.return_value = noon + timedelta(days=days_later)
        statistics.prune(timezone.now())
        auditor = Visitor("aud", "auditor")
        Person.objects.update(time_zone=zone)
        assert calls_on(auditor, day) == expected
        assert days_later > 2 or bars(auditor, "month")[str(day)] == expected
    assert calls_on(auditor, day, zone="UTC") == sum(at.date() == day for at in times)


def test_today_is_not_in_the_future_and_a_repeated_hour_has_two_bars(clock):
    clock.return_value = datetime(2097, 4, 6, 17, 40, tzinfo=UTC)
    auditor = Visitor("aud", "auditor")
    Person.objects.update(time_zone="Australia/Adelaide")
    for number, minutes in ((1, 11), (2, 71), (4, 250)):
        traffic.calls(number, ago=timedelta(minutes=minutes))

    assert (calls_on(auditor, "2097-04-07"), calls_on(auditor, "2097-04-06")) == (7, 0)
    assert list(bars(auditor, "day").items())[-5:] == [
        *[("04-07 00:00", 4), ("04-07 01:00", 0), ("04-07 02:00 ACDT", 2), ("04-07 02:00 ACST", 1), ("04-07 03:00", 0)]
    ]


def test_an_upgrade_keeps_every_call_in_the_finer_statistics(clock):
    clock.return_value = now = datetime(2097, 6, 30, 10, 50, tzinfo=UTC)
    for number, ago in ((1, timedelta(minutes=12)), (2, timedelta(hours=5)), (4, timedelta(days=20))):
        traffic.calls(number, ago=ago)
    statistics.prune(now)
    Tally.objects.filter(span=Tally.Span.QUARTER_HOUR).delete()
    Tally.objects.filter(span=Tally.Span.HOUR, start__lt=now - timedelta(days=9)).delete()

    import_module("audit.migrations.0003_encryption_faults_and_subjects").add_finer_tallies(apps, None)

    quarters = Tally.objects.filter(span=Tally.Span.QUARTER_HOUR).order_by("start")
    assert [(f"{row.start:%d %H:%M}", row.calls, row.total_ms) for row in quarters] == [
        *[("10 12:00", 4, 160), ("30 05:00", 2, 80), ("30 10:30", 1, 40)]
    ]
    since = datetime(2097, 6, 10, 3, 15, tzinfo=UTC)
    assert total(tallies_between(since, now)).calls == 7


def test_yesterday_is_the_viewers_in_lists_and_usage(page, support, shop):
    for _ in range(3):
        support.finished(support.call("query_order", cast.ORDER))
    log_in_as_new(page, "aud", "auditor")
    Person.objects.update(time_zone="Asia/Kathmandu")
    midnight = timezone.localtime(timezone=ZoneInfo("Asia/Kathmandu")).replace(
        hour=0, minute=0, second=0, microsecond=0
    )
    yesterday = midnight.date() - timedelta(days=1)
    for call, seconds in zip(Call.objects.all(), (0, 1, 86_401), strict=True):
        Call.objects.filter(pk=call.pk).update(created_at=midnight - timedelta(seconds=seconds))
        traffic.calls(1, at=midnight - timedelta(seconds=seconds))
    times = page.locator("#result_list time")

    page.goto("/admin/calls/call/")
    page.get_by_text("Filters").first.click()
    page.get_by_role("link", name="Yesterday").click()
    page.wait_for_url(f"**last_day={yesterday}")
    assert times.all_inner_texts() == [f"{yesterday} 23:59:59 +0545"]

    page.get_by_text("Filters").first.click()
    page.get_by_label("First day").fill(str(yesterday - timedelta(days=1)))
    page.keyboard.press("Enter")
    page.wait_for_url(f"**first_day={yesterday - timedelta(days=1)}*")
    assert times.count() == 2

    page.goto("/admin/usage/")
    page.get_by_role("link", name="Yesterday").click()
    page.wait_for_url(f"**last_day={yesterday}")
    assert page.locator(".reach-totals strong").first.inner_text() == "1"


@pytest.mark.parametrize("query", ["first_day=soon", "last_day=9999-12-31", "first_day=0001-01-01"])
def test_a_list_refuses_a_day_that_makes_no_sense(admin, query):
    Person.objects.update(time_zone="Asia/Shanghai")
    assert "a filter or page number" in admin.read(f"/admin/calls/call/?created_at__{query}")


def test_a_trace_is_shown_in_the_viewers_zone_and_exported_in_utc(admin, support, shop):
    path = f"/admin/traces/?id={support.finished(support.call('query_order', cast.ORDER))['trace_id']}"
    Person.objects.update(time_zone="Asia/Kathmandu")

    assert "+0545</time>" in admin.read(path) and "UTC</time>" not in admin.read(path)
    report = admin.send(path).text
    assert "UTC</time>" in report and "+0545" not in report
