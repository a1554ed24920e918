from datetime import timedelta

import pytest
from django.utils import timezone

from audit.models import Entry
from reach_base import exact_json
from reach_base.pages.display import page_url
from reach_base.problems import InvalidInput
from registry.changes import apply_changes
from registry.manifests.files import export_manifest, items_of
from registry.models import Agent, Capability, Channel
from registry.roles import Author, NotPermitted
from routing.calls.models import Call
from routing.calls.retention.erasure import erase_user
from routing.workflows.schedules import runs
from routing.workflows.schedules.models import Run, Schedule
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support.cast import HOST, configure, person, query_order
from tests.support.schedules import HOUR, START, entry, schedule, take_tick

pytestmark = pytest.mark.usefixtures("shop")
OPS = {"name": "ops", "type": "slack", "url": "http://127.0.0.1:9/hook"}
MISTAKES = [
    ({"cron": None}, "cron: give either cron or interval_sec"),
    ({"interval_sec": 60}, "not both"),
    ({"cron": "@daily"}, "cron: must have five fields"),
    ({"cron": "* * * * * *"}, "cron: must have five fields"),
    ({"cron": "61 * * * *"}, "cron: has a bad minute"),
    ({"cron": "0 0 * * ²L"}, "cron: has a bad day-of-week"),
    ({"cron": "0 0 31 2 *"}, "cron: has a bad day-of-month"),
    ({"cron": "0 0 */20 * MON#2"}, "cron: matches no date"),
    ({"cron": None, "interval_sec": 1}, "interval_sec: "),
    ({"time_zone": "Europe/Berln"}, "did you mean 'Europe/Berlin'?"),
    ({"time_zone": "../UTC"}, "time_zone: there is no time zone"),
    ({"agent": "suport"}, "did you mean 'support'?"),
    ({"capability": "query_orders"}, "did you mean 'query_order'?"),
    ({"params": {"order_id": 1}}, "params.order_id: "),
    ({"only_when": "result.qty <"}, "only_when: is not valid CEL"),
    ({"only_when": "reslt.qty < 1"}, "only_when: uses 'reslt'"),
    ({"channels": ["opps"]}, "did you mean 'ops'?"),
    ({"channels": ["mail"]}, "channel mail has no fixed recipients"),
    ({"callback_url": "http://127.0.0.1:9/other"}, "not among the callback_urls of agent support"),
    ({"next_at": "2030-01-01"}, "next_at"),
]


def test_a_mistake_is_named_and_nothing_is_saved():
    mail = {"name": "mail", "type": "email", "from": "a@example.com", "host": "127.0.0.1", "port": 9}
    configure(channels=[OPS, mail])
    for changes, said in MISTAKES:
        with pytest.raises(InvalidInput) as refused:
            configure(schedules=[entry(**changes)])
        assert str(refused.value).startswith("schedules[0]") and said in str(refused.value)
    assert not Schedule.objects.exists()


def test_an_export_applies_without_a_change_and_prunes_in_order():
    whole = entry(cron=None, interval_sec=10**7, time_zone="Asia/Tokyo", agent="clock", only_changes=True, purpose="p")
    notes = apply_changes(
        HOST, list(items_of({"agents": [{"name": "clock"}], "schedules": [whole]})), from_manifest=True
    ).notes
    assert notes == ["schedule hourly will be refused: no grant lets clock read query_order"]
    assert export_manifest()["schedules"] == [whole]
    assert configure(**export_manifest()).changes == []
    assert [change.name for change in apply_changes(HOST, prune=True).changes] == ["hourly", "clock"]


def test_what_a_schedule_names_cannot_be_removed_from_under_it():
    configure(channels=[OPS])
    schedule(channels=["ops"])
    for model, name in ((Agent, "support"), (Capability, "query_order"), (Channel, "ops")):
        with pytest.raises(InvalidInput, match=r"schedule '?hourly"):
            configure(delete=[model.objects.get(name=name)])
    narrower = query_order()["input_schema"] | {"properties": {"order_id": {"type": "string", "minLength": 5}}}
    [note] = configure(capabilities=[query_order(input_schema=narrower)]).notes
    assert note.startswith("schedule hourly will be refused: params.order_id")


def test_only_an_admin_writes_runs_or_pauses_one():
    row = schedule()
    configure(teams=[{"name": "care", "members": ["olga"]}])
    for role in ("owner", "auditor", "approver"):
        author, visitor = Author.of(person("olga", role)), Visitor("olga", role)
        with pytest.raises(NotPermitted):
            configure(author, schedules=[entry(name="mine")])
        with pytest.raises(NotPermitted):
            configure(author, delete=[row])
        with pytest.raises(NotPermitted):
            runs.run_now(author, row)
        with pytest.raises(NotPermitted):
            runs.set_paused(author, row, True)
        assert visitor.get(url(row)).status_code == (200 if role == "auditor" else 403)
        assert {visitor.send(url(row, page)).status_code for page in ("change", "run_now", "pause", "delete")} == {403}
    assert (Schedule.objects.get().paused_by, Call.objects.count()) == ("", 0)


def test_an_edit_keeps_the_tick_and_the_key_unless_it_concerns_them():
    before = schedule()
    configure(schedules=[entry(description="Hourly.", params={"order_id": "A2"})])
    after = Schedule.objects.get()
    assert (after.key_id, after.next_at) == (before.key_id, START)
    configure(schedules=[entry(cron="30 * * * *")])
    after = Schedule.objects.get()
    assert (after.key_id, after.next_at) == (before.key_id, START + HOUR / 2)


def test_a_new_schedule_starts_with_its_next_tick():
    configure(schedules=[entry(cron="0 0 29 2 *")])
    assert timezone.now() < Schedule.objects.get().next_at < timezone.now() + timedelta(days=8 * 366)


def test_erasing_a_user_names_their_schedule_and_clears_its_history():
    schedule(user_id="u-77")
    assert erase_user(HOST, "u-77").still_named_by == ["schedule hourly"]
    assert "u-77" not in exact_json.dumps_text([each.detail for each in Entry.objects.all()])


def test_the_form_writes_what_a_manifest_would():
    admin, add = Visitor("ann", "admin"), page_url(Schedule, "add")
    typed = entry(cron="0 0 29 2 *", params="order_id: A1", time_zone="Europe/Berlin")
    assert errors(admin.submit(add, **typed | {"cron": "0 25 * * *"})) == {"cron": "Has a bad hour"}
    admin.submit(add, **typed)
    assert export_manifest()["schedules"] == [entry(cron="0 0 29 2 *", time_zone="Europe/Berlin")]
    row = Schedule.objects.get()
    listed = admin.read(page_url(Schedule, "changelist"))
    assert all(text in listed for text in ("(Europe/Berlin)", "-02-28 23:00:00 UTC", "-02-29 00:00:00 CET"))
    assert "Nothing was changed" in admin.submit(url(row)).text
    admin.submit(url(row), cron="", interval_sec=10**7, only_when="size(result) > 0")
    expected = entry(cron=None, interval_sec=10**7, time_zone="Europe/Berlin", only_when="size(result) > 0")
    assert export_manifest()["schedules"] == [expected]


def test_the_page_says_why_runs_are_refused_and_pauses_them():
    admin, row = Visitor("ann", "admin"), schedule(agent="stranger", alert_after=1)
    take_tick()
    page = admin.read(url(row))
    assert "A run would be refused now. Not allowed: no grant lets stranger read query_order." in page
    assert "Failing" in page and "<code>not_granted</code>" in page and "2090-01-02 03:00:00 UTC" in page
    assert "no grant lets stranger" in admin.send(url(row, "run_now")).text
    assert Entry.objects.filter(kind=Entry.Kind.REFUSAL).count() == 2 and Run.objects.count() == 1
    assert "Paused by ann" in admin.send(url(row, "pause")).text
    assert "Paused by" not in admin.send(url(row, "resume")).text
    assert [
        each.detail["after"] for each in Entry.objects.filter(actor="ann", kind=Entry.Kind.CHANGE).order_by("pk")
    ] == [
        {"paused": True},
        {"paused": False},
    ]
