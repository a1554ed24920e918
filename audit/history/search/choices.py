"""The values that the filters offer. Agents, tools and people live above this package."""

from collections.abc import Callable
from typing import Any

from django.db.models import Max

from audit.history.search import index, postings
from audit.models import Entry
from reach_base.wiring import not_wired

# The filters that take names. Any text is accepted too, since the history outlives what it names.
NAMED = ("agent", "user", "capability", "service", "approver", "actor")
MAX_OFFERED = 50

# Set in `reach_site.wiring`.
known_values: Callable[[Any, str, str], list[str]] = not_wired


def choices_for(person: Any, name: str, text: str = "") -> list[str]:
    """The first values of a filter that contain `text` in any case, among those that the person may know of."""
    return known_values(person, name, text)


def respelled(person: Any, name: str, typed: str) -> str:
    """`Support` stands for the agent `support`, unless the history has that very spelling too."""
    alike = [value for value in choices_for(person, name, typed) if value.casefold() == typed.casefold()]
    if len(alike) != 1 or alike == [typed]:
        return typed
    index.catch_up()
    ids = range((Entry.objects.aggregate(newest=Max("pk"))["newest"] or 0) + 1)
    return typed if any(postings.having([[index.term(name, typed)]], ids)) else alike[0]
