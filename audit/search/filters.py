"""What a search asks for, read the same way from a URL and from a command line."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import Entry
from audit.search.words import Parameters, Wanted, wanted_in
from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion

MAX_FILTER_LENGTH = 500

EXACT_FILTERS = {
    "agent": gettext_lazy("Agent"),
    "user": gettext_lazy("End user"),
    "capability": gettext_lazy("Capability"),
    "service": gettext_lazy("Service"),
    "status": gettext_lazy("Status"),
    "kind": gettext_lazy("Kind"),
    "approver": gettext_lazy("Approved by"),
    "actor": gettext_lazy("Person who acted"),
    "subject": gettext_lazy("What was changed"),
    "task_id": gettext_lazy("Task id"),
    "request_id": gettext_lazy("Request id"),
    "trace_id": gettext_lazy("Trace id"),
    "conversation_id": gettext_lazy("Conversation id"),
    "inference_id": gettext_lazy("Inference id"),
}
FILTERS = {
    "q": gettext_lazy("Words or values in the parameters"),
    "since": gettext_lazy("From (UTC)"),
    "until": gettext_lazy("Before (UTC)"),
    **EXACT_FILTERS,
}


@dataclass(frozen=True)
class Filters:
    # As they were typed, less the blank ones.
    given: dict[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    wanted: list[Wanted] = field(default_factory=list)

    @property
    def exact(self) -> dict[str, str]:
        return {name: value for name, value in self.given.items() if name in EXACT_FILTERS}

    def match(self, entry: Entry) -> bool:
        """The meaning of a search. The indexes only suggest which entries to ask this about."""
        if any(value not in values_of(entry, name) for name, value in self.exact.items()):
            return False
        if self.since and not (entry.at and entry.at >= self.since):
            return False
        if self.until and not (entry.at and entry.at < self.until):
            return False
        return not self.wanted or all(map(Parameters(entry).has, self.wanted))


def values_of(entry: Entry, name: str) -> list[str]:
    """What an exact filter is compared with."""
    stored: Any = entry.approvers if name == "approver" else getattr(entry, name)
    return [str(value).strip() for value in (stored if isinstance(stored, list) else [stored]) if value]


def read_filters(pairs: Iterable[tuple[str, str]]) -> Filters:
    """Raises `InvalidInput`, naming each filter that is wrong."""
    given: dict[str, str] = {}
    problems = []
    for name, typed in pairs:
        value = typed.strip()
        if complaint := _("is given twice") if value and name in given else _complaint(name, value):
            problems.append(Problem(printable(name), complaint))
        elif value:
            given[name] = value
    raise_if_any(problems)
    since, until = (_moment(name, given[name]) if name in given else None for name in ("since", "until"))
    if since and until and until <= since:
        raise InvalidInput(Problem("until", _("must be later than the start")))
    return Filters(given, since, until, wanted_in(given.get("q", "")))


def _complaint(name: str, value: str) -> str:
    if name not in FILTERS:
        return _("is not a filter") + suggestion(name, FILTERS)
    if not value:
        return ""
    if len(value) > MAX_FILTER_LENGTH:
        return _("is longer than %d characters") % MAX_FILTER_LENGTH
    if unstorable := value_problems(value):
        return unstorable[0].message
    if name == "kind" and value not in Entry.Kind.values:
        return _("must be one of: %s") % ", ".join(Entry.Kind.values)
    if name == "q" and not any(wanted.words for wanted in wanted_in(value)):
        return _("needs a letter or a digit")
    if name in ("since", "until") and not _moment(name, value):
        return _("must be a date or time such as 2026-03-31 or 2026-03-31T09:30:00Z")
    return ""


def _moment(name: str, text: str) -> datetime | None:
    """A date stands for its whole day. A time without a zone is in UTC, like the times that are shown."""
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text), time(), UTC) + timedelta(days=name == "until")
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
