from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from audit.history import entries
from audit.models import Entry

# The chain covers an entry's position and link.
UNSIGNED = {"id", "position", "link"}


@pytest.fixture
def entry(store):
    summary = {"params": {"amount": Decimal("1E+2"), "name": "Zoë"}}
    entries.record(Entry.Kind.CALL, agent="support", user="u-1", duration_ms=3, summary=summary)
    return Entry.objects.get()


def test_an_entry_read_back_is_authentic(entry):
    assert entries.is_authentic(entry)


@pytest.mark.parametrize("field", [field.name for field in Entry._meta.fields if field.name not in UNSIGNED])
def test_a_change_to_any_column_is_detected(entry, field):
    value = getattr(entry, field)
    times = dict.fromkeys(("at", "accepted_at"), entry.at + timedelta(microseconds=1))
    other = times.get(field) or {str: "x", dict: {"x": 1}}.get(type(value), 99)
    Entry.objects.update(**{field: other})

    assert not entries.is_authentic(Entry.objects.get())


def test_an_entry_cannot_be_saved_again(entry):
    with pytest.raises(TypeError):
        entry.save()


def test_a_long_summary_says_what_it_left_out(store):
    entries.record(Entry.Kind.CALL, summary={"result": list(range(5000))})

    shown = Entry.objects.get().summary["result"]
    assert shown["omitted"] == [f"the value: {5000 - len(shown['shortened'])} of 5000 items left out"]


NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,3})?", fullmatch=True).map(Decimal)
TEXTS = st.lists(st.sampled_from(["a", "é", "\\", '"', "\0", "\ud83d", "\ude00", "😀"]), max_size=4).map("".join)
VALUES = st.recursive(
    NUMBERS | TEXTS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(value=VALUES)
@example(value=[Decimal("-0e0"), 1e16, "\ud83d\ude00", chr(0xD83D) + chr(0xDE00)])
def test_every_entry_is_authentic_after_storage(store, value):
    entries.record(Entry.Kind.CALL, summary={"params": value}, detail={"after": value})

    assert entries.is_authentic(Entry.objects.latest("pk"))
