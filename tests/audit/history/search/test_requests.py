"""The list of requests: in the order in which they were made, whenever they ended."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction

from audit.history.export import export
from audit.history.search import index, results
from audit.history.search.filters import read_filters
from audit.history.search.scope import EVERYTHING
from audit.models import Entry
from reach_base import exact_json
from reach_base.ids import new_id
from tests.audit.history.search.test_entrances import SEARCH, give_shop_to_olga
from tests.support.http_service import Answer
from tests.support.searching import write

START = datetime(2026, 3, 1, tzinfo=UTC)


def listed(pairs, limit):
    filters, cursor, found = read_filters([*pairs, ("view", "requests")]), "", []
    while cursor is not None:
        rows, cursor = results.page_of(filters, EVERYTHING, cursor, limit)
        found += [row.request_id for row in rows]
    return found


@pytest.mark.parametrize("seed", range(2))
def test_pages_and_exports_agree_with_sorting_everything(store, monkeypatch, seed):
    monkeypatch.setattr(index, "PERIOD", 4)
    monkeypatch.setattr(results, "_PLACES_A_PASS", 25)
    chance, made = random.Random(seed), []
    with transaction.atomic():
        for number in range(90):
            at = START + timedelta(hours=number + chance.randrange(3))
            kind, agent = chance.choice(["call", "call", "call", "refusal", "login"]), chance.choice("abc")
            requested = at - timedelta(hours=chance.choice([0] * 9 + [1, 2, 40]) if kind == "call" else 0)
            task_id = new_id() if kind == "call" else ""
            write(str(number), kind=Entry.Kind(kind), at=at, accepted_at=requested, agent=agent, task_id=task_id)
            made += [(requested, task_id, number, agent)] if kind != "login" else []
        # Before the commit, or a server, with its own `PERIOD`, might index some of them first.
        index.catch_up()
    for agents, first, last in [("abc", -99, 99), ("ab", 24, 48), ("c", 0, 70), ("abc", -30, 5)]:
        since, until = (START + timedelta(hours=hours) for hours in (first, last))
        pairs = [("since", since.isoformat()), ("until", until.isoformat()), *(("agent", name) for name in agents)]
        expected = [str(number) for at, _, number, agent in sorted(made) if agent in agents and since <= at < until]
        assert listed(pairs, 7) == expected[::-1]
        lines = b"".join(export("aud", read_filters([*pairs, ("view", "requests")]), EVERYTHING, "jsonl")).splitlines()
        assert [exact_json.loads(line)["request_id"] for line in lines] == expected


def test_a_call_that_ends_between_two_pages_keeps_its_time_and_is_listed_once(shop, support, ask, approver):
    shop.on("POST", "/refunds", Answer({}))
    older, newer = (ask({"order_id": order, "amount": 5}) for order in "AB")
    auditor, amy = approver("aud", "auditor"), approver("amy")
    first = auditor.get(SEARCH, view="requests", limit=1)
    [waiting] = first["entries"]
    assert (waiting["task_id"], waiting["status"], waiting["id"]) == (newer["task_id"], "awaiting_approval", None)
    for call in (newer, older):
        amy.decide(call)
        support.finished(call)
    [rest] = auditor.get(SEARCH, view="requests", cursor=first["next_cursor"])["entries"]
    assert (rest["task_id"], [event["actor"] for event in rest["events"]]) == (older["task_id"], ["amy"])
    assert auditor.get(SEARCH, view="requests")["entries"][0]["requested_at"] == waiting["requested_at"]


def test_a_waiting_call_is_redacted_and_shown_only_to_those_who_may_read_it(shop, ask, approver):
    give_shop_to_olga(shop)
    ask({"order_id": "write to li@example.com", "amount": 5})
    assert approver("otto", "owner").get(SEARCH, view="requests")["entries"] == []
    owner = approver("olga", "owner")
    [waiting] = owner.get(SEARCH, view="requests", q="write")["entries"]
    assert waiting["summary"]["params"]["order_id"] == "write to [redacted]"
    assert owner.get(SEARCH, view="requests", q="example")["entries"] == []
