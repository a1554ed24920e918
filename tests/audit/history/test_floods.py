from datetime import timedelta

import pytest
from django.db import OperationalError

from audit.history import entries, floods
from audit.history.floods import Floods, Group
from audit.models import Entry
from tests.support.history import days_later

UNAUTHENTICATED = Group("denied", "unauthenticated")


def counts():
    return [entry.detail["count"] for entry in Entry.objects.filter(kind="flood")]


def test_the_first_few_each_minute_are_stored_and_the_rest_counted(store):
    flood = Floods()

    assert [flood.admits(UNAUTHENTICATED) for _ in range(50)] == [True] * 10 + [False] * 40
    assert flood.admits(Group("failed", "rate_limited", "support"))
    flood.flush_due()
    assert counts() == []
    with days_later(timedelta(seconds=61) / timedelta(days=1)):
        flood.flush_due()
        assert flood.admits(UNAUTHENTICATED)
    assert counts() == [40]


def test_whatever_is_varied_few_entries_are_written_and_none_goes_uncounted(store):
    flood = Floods()

    stored = sum(flood.admits(Group("failed", "rate_limited", "support", f"tool_{n}")) for n in range(5000))
    flood.flush()

    assert (stored, len(counts()), stored + sum(counts())) == (floods.MAX_GROUPS, floods.MAX_GROUPS + 1, 5000)


def test_counts_outlast_a_database_outage(store, monkeypatch):
    def refuse(*args, **kwargs):
        raise OperationalError("down")

    flood = Floods()
    for _ in range(12):
        flood.admits(UNAUTHENTICATED)
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(entries, "record", refuse)
        flood.flush()

    flood.flush()

    assert counts() == [2]
