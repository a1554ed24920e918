import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from audit.history import followers
from audit.history.retention import prune_entries
from audit.history.search import index, postings, results
from audit.history.search.filters import EXACT_FILTERS, Parameters, read_filters, wanted_in
from audit.history.search.scope import EVERYTHING, Scope
from audit.models import Entry, Period, Posting
from reach_base.problems import InvalidInput
from routing.calls.retention.erasure import erase_user
from tests.support import cast
from tests.support.searching import found, pages, write

pytestmark = pytest.mark.usefixtures("store")
DAY = datetime(2026, 3, 1, tzinfo=UTC)


def test_each_filter_finds_its_entry_and_no_other():
    names = [name for name in EXACT_FILTERS if name not in ("kind", "approver", "request_id")]
    for name in names:
        write(name, **{name: "same"})
    write("same", kind=Entry.Kind.REFUSAL)
    write("approver", approvers=["other", "same"])
    for name in [*names, "approver"]:
        assert (found(**{name: " same "}), found(**{name: "sam"})) == ([name], []), name
    assert found(request_id="same") == found(kind="refusal") == ["same"]
    assert found(trace_id="same", agent="same") == found(user="same", agent="same") == []


def test_words_and_values_are_found_as_people_type_them():
    write("order", {"order_id": "A-1001/2", "items": [{"sku": "Zoë STRAßE"}]})
    write("longer order", {"order_id": "A-1001/23", "note": "2 a"})
    write("numbers", {"id": 9007199254740995, "amount": Decimal("12345678901234567.10"), "fee": Decimal("25.5")})
    write("near numbers", {"id": 9007199254740996, "amount": Decimal("12345678901234567.11"), "fee": 25})
    write("chinese", {"reason": "客户要求退款因为订单B7破损"})
    write("scattered", {"reason": "退货要求付款"})
    write("syntax", {"note": '50% "off" OR (x*) <script>alert(1)</script> =cmd()'})
    expected = {
        "a-1001/2": ["order"],
        "Ａ－１００１／２": ["order"],
        "1001": ["longer order", "order"],
        "zoe\u0308 strasse": ["order"],
        "9007199254740995": ["numbers"],
        "12345678901234567.1": ["numbers"],
        "25.50": ["numbers"],
        "退款": ["chinese"],
        "退": ["scattered", "chinese"],
        "订单b7 破损": ["chinese"],
        **{text: ["syntax"] for text in ("50%", '"off"', "OR", "(x*)", "=cmd()", "<script>alert(1)</script>")},
        **{text: [] for text in ("100", "order_id", "要求退货", "1001 OR 退款", "100*", "1001%", "-1001/2'--")},
    }
    assert {text: found(q=text) for text in expected} == expected


@given(st.lists(st.text(min_size=1) | st.text("a1-./ 退款é", min_size=1), min_size=1))
def test_a_value_is_found_by_typing_it_and_the_index_has_its_words(values):
    parameters = Parameters(Entry(summary={"params": {"values": values}}))
    for wanted in wanted_in(values[0]):
        assert parameters.has(wanted)
        assert set(wanted.words) <= parameters.words()


def test_redacted_values_cannot_be_found():
    write("login", {"name": "ann", "password": "hunter2"})
    assert (found(q="ann"), found(q="hunter2")) == (["login"], [])


def test_a_date_is_a_whole_day_and_a_time_is_exact():
    for name, hours in {"before": -0.001, "first": 0, "last": 23.999, "after": 24}.items():
        write(name, at=DAY + timedelta(hours=hours))
    assert found(since="2026-03-01", until="2026-03-01") == ["last", "first"]
    assert found(until="2026-03-01T08:00+08:00") == ["before"]
    assert found(since="2026-03-02T00:00") == ["after"]
    assert found(since="2027-01-01") == []


def test_paging_agrees_with_reading_everything_though_clocks_disagree(monkeypatch):
    monkeypatch.setattr(postings, "_BLOCKS_A_READ", 2)
    chance, written = random.Random(4), []
    with transaction.atomic():
        for number in range(700):
            day = 0 if number == 650 else number // 200
            agent, word = chance.choice("ab"), chance.choice(["common"] * 30 + ["rare"])
            write(str(number), {"w": word}, agent=agent, trace_id=f"t{number % 2}", at=DAY + timedelta(days=day))
            written.append({"agent": agent, "q": word, "trace_id": f"t{number % 2}", "day": f"2026-03-0{day + 1}"})
    for asked in (
        *({}, {"agent": "a"}, {"q": "rare"}, {"agent": "b", "q": "common"}, {"agent": "b", "q": "rare"}),
        *({"day": "2026-03-01"}, {"day": "2026-03-03", "agent": "a"}, {"trace_id": "t1", "q": "common"}),
    ):
        expected = [str(number) for number, row in enumerate(written) if asked.items() <= row.items()]
        if day := asked.pop("day", None):
            asked |= {"since": day, "until": day}
        assert found(limit=97, **asked) == expected[::-1] != [], asked
        filters = read_filters(asked.items())
        upwards = results.read_page(filters, EVERYTHING, results.ids_to_search(filters, EVERYTHING), 1000)
        assert [entry.request_id for entry in upwards.entries] == expected, asked


def test_new_entries_do_not_shift_later_pages_and_the_last_page_has_no_cursor():
    for name in "abcd":
        write(name, agent="x")
    filters = read_filters([("agent", "x")])
    first = results.search(filters, EVERYTHING, limit=2)
    write("e", agent="x")
    second = results.search(filters, EVERYTHING, first.next_cursor, 2)
    assert ([entry.request_id for entry in second.entries], second.next_cursor) == (["b", "a"], None)


def test_a_search_that_finds_only_near_misses_ends_its_page_early_and_can_go_on(monkeypatch):
    monkeypatch.setattr(results, "MAX_CANDIDATES", 3)
    write("wanted", {"order": "a-1"})
    for _ in range(7):
        write("near", {"order": "1-a"})
    assert pages(limit=2, q="a-1") == [[], [], ["wanted"]]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("agnet", "x", "agnet: is not a filter; did you mean 'agent'?"),
        ("since", "soon", "since: must be a date or time"),
        ("since", "0001-01-01T00:00+14:00", "since: must be a date or time"),
        ("until", "2025-12-31", "until: must be later"),
        ("kind", "cal", "kind: must be one of: call,"),
        ("q", "%%", "q: needs a letter"),
        ("q", "x" * 501, "q: is longer than 500"),
        ("user", "a\x00", "user: contains a NUL"),
        ("view", "entries", "view: is given twice"),
    ],
)
def test_a_bad_filter_is_named(name, value, message):
    others = [("view", "requests")] + [("since", "2026-01-01")] * (name != "since")
    with pytest.raises(InvalidInput) as refusal:
        read_filters([*others, (name, value)])
    assert str(refusal.value).startswith(message)


def candidates(name, value):
    return list(postings.having([[index.term(name, value)]], range(Entry.objects.latest("pk").pk + 1)))


def test_erasure_takes_a_person_out_of_the_index_and_leaves_the_rest():
    write("hers", {"note": "diabetes shared"}, user="u-1", agent="support")
    write("his", {"note": "shared"}, user="u-2", agent="support")
    assert found(q="diabetes") == ["hers"]
    erase_user(cast.HOST, "u-1")
    assert candidates("q", "diabetes") == candidates("user", "u-1") == []
    assert (found(q="shared"), len(found(agent="support"))) == (["his"], 2)


def test_pruning_takes_entries_out_of_the_index():
    with transaction.atomic():
        for number in range(300):
            write(f"old-{number}", {"note": "ancient shared"}, at=DAY - timedelta(days=900))
    write("new", {"note": "shared"})
    followers.catch_up()
    assert prune_entries("ann", timezone.now() - timedelta(days=1), lambda tasks: []).count == 300
    assert (candidates("q", "ancient"), found(q="shared", since="2020-01-01")) == ([], ["new"])
    assert Posting.objects.count() < 10
    assert Period.objects.order_by("number")[0].number == Entry.objects.earliest("pk").pk // index.PERIOD


def test_a_garbled_entry_is_listed_and_hides_no_other():
    for name in "abc":
        write(name, agent="x")
    followers.catch_up()
    with connection.cursor() as cursor:
        cursor.execute("UPDATE audit_entry SET summary = 'broken' WHERE request_id = 'b'")
    assert found() == found(agent="x", since="2020-01-01") == ["c", "b", "a"]


def test_another_followers_failure_does_not_stop_a_search(monkeypatch):
    monkeypatch.setitem(followers.functions, "broken", lambda entries: 1 / 0)
    write("a", agent="x")
    assert found(agent="x") == ["a"]


def test_no_search_counts_or_scans_a_table_that_grows_with_each_entry():
    values = dict.fromkeys(EXACT_FILTERS, "x") | {"kind": "call", "q": "x", "since": "2020-01-01"}
    write("x", {"note": "x"}, agent="x", status="x", service="x")
    followers.catch_up()
    with CaptureQueriesContext(connection) as queries:
        for name, value in values.items():
            found(**{name: value})
            found(Scope({"x": timezone.now()}), **{"agent": "x", "until": "2999-01-01", name: value})
    asked = {query["sql"] for query in queries if "audit_entry" in query["sql"] or "audit_posting" in query["sql"]}
    assert len(asked) > len(values)
    with transaction.atomic(), connection.cursor() as cursor:
        if postgres := connection.vendor == "postgresql":
            cursor.execute("SET LOCAL enable_seqscan = off")
        for sql in asked:
            cursor.execute(f"EXPLAIN {sql}" if postgres else f"EXPLAIN QUERY PLAN {sql}")
            plan = str(cursor.fetchall())
            assert "COUNT(" not in sql and "Seq Scan" not in plan and "SCAN audit_" not in plan, (sql, plan)
