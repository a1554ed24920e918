"""What a history search asks for, read the same way from a URL and from a command line, and which entries match."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Any

import regex
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import Entry
from reach_base.exact_json import number_text, value_problems
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion

# Scripts that put no space between words, so that any run of their characters may be one. Emoji behave alike.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}ー]"
_SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"
_WORD = regex.compile(f"{_SPACED}+", regex.V1)
_RUN = regex.compile(f"{_UNSPACED}+", regex.V1)
_NUMBER = regex.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")

MAX_FILTER_LENGTH = 500
# Each value of a filter costs a search a query.
MAX_VALUES = 50
REQUESTS, ENTRIES = "requests", "entries"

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
    "view": gettext_lazy("A row for each of the entries (the default), or for each of the requests"),
}
CHOICES = {"kind": Entry.Kind.values, "view": [ENTRIES, REQUESTS]}


class Parameters:
    """The values in an entry's redacted parameters, which is all the text that can be searched."""

    def __init__(self, entry: Entry) -> None:
        values = list(_leaves(entry.parameters))
        self.numbers = [value for value in values if not isinstance(value, str)]
        self.text = _folded("\n".join(value if isinstance(value, str) else number_text(value) for value in values))

    def words(self) -> set[str]:
        """The words to index. Unspaced scripts give each character and each pair."""
        runs = [] if self.text.isascii() else _RUN.findall(self.text)
        return {*_WORD.findall(self.text), *"".join(runs), *(pair for run in runs for pair in _pairs(run))}

    def has(self, wanted: "Wanted") -> bool:
        return wanted.number in self.numbers or bool(wanted.pattern.search(self.text))


class Wanted:
    """One piece of what a person typed, between spaces. Its punctuation counts, and means nothing special."""

    def __init__(self, piece: str) -> None:
        number = _NUMBER.fullmatch(piece)
        self.number = Decimal(piece) if number else None
        # Words that any entry with this piece must have. 25.50 may be stored as 25.5, so only its whole part is sure.
        self.words = [number[1]] if number else _WORD.findall(piece)
        self.words += [word for run in _RUN.findall(piece) for word in _pairs(run) or [run]]
        before = f"(?<!{_SPACED})" if _WORD.match(piece[0]) else ""
        after = f"(?!{_SPACED})" if _WORD.match(piece[-1]) else ""
        self.pattern = regex.compile(before + regex.escape(piece) + after, regex.V1)


def wanted_in(typed: str) -> list[Wanted]:
    return [Wanted(piece) for piece in dict.fromkeys(_folded(typed).split())]


def _folded(text: str) -> str:
    """Without case, and with full-width and composed characters in one form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def _leaves(value: Any) -> Iterator[str | int | Decimal]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, bool):
        yield str(value)
    elif value is not None:
        yield value


@dataclass(frozen=True)
class Filters:
    # As they were typed, less the blank ones. Only an exact filter has several values, of which any may match.
    given: dict[str, list[str]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    wanted: list[Wanted] = field(default_factory=list)

    @cached_property
    def exact(self) -> dict[str, list[str]]:
        """The exact filters that were given. Among requests, no kind means every kind of request."""
        kinds = {"kind": [kind.value for kind in Entry.REQUEST_KINDS]} if self.by_request else {}
        return kinds | {name: values for name, values in self.given.items() if name in EXACT_FILTERS}

    @cached_property
    def by_request(self) -> bool:
        """Whether to give a row for each request. A question about what people did, or changed, is about entries."""
        about_requests = all(kind in Entry.REQUEST_KINDS for kind in self.given.get("kind", ()))
        return self.given.get("view") == [REQUESTS] and about_requests and not self.given.keys() & {"actor", "subject"}

    def match(self, entry: Entry) -> bool:
        """Whether an entry is a match. This defines a search: the indexes only suggest which entries to ask about."""
        if {name for name, value in exact_values(entry, self.exact) if value in self.exact[name]} != self.exact.keys():
            return False
        if not self.in_time(entry.requested_at if self.by_request else entry.at):
            return False
        return not self.wanted or all(map(Parameters(entry).has, self.wanted))

    def in_time(self, moment: datetime) -> bool:
        return not (self.since and moment < self.since) and not (self.until and moment >= self.until)


def exact_values(entry: Entry, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The name of each of these exact filters, with each value of the entry that it is compared with."""
    for name in names:
        if stored := entry.approvers if name == "approver" else getattr(entry, name):
            for value in stored if isinstance(stored, list) else [stored]:
                yield name, str(value).strip()


def read_filters(pairs: Iterable[tuple[str, str]], zone: tzinfo = UTC) -> Filters:
    """Parse names and values into filters.

    A date, or a time without an offset, is in `zone`. Raises `InvalidInput`, naming each filter that is wrong.
    """
    given: dict[str, list[str]] = {}
    problems = []
    for name, typed in pairs:
        value = typed.strip()
        if complaint := _complaint(name, value, given.get(name, []), zone):
            problems.append(Problem(printable(name), complaint))
        elif value and value not in given.setdefault(name, []):
            given[name].append(value)
    raise_if_any(dict.fromkeys(problems))
    since, until = (_moment(name, given[name][0], zone) if name in given else None for name in ("since", "until"))
    if since and until and until <= since:
        raise InvalidInput(Problem("until", _("must be later than the start")))
    return Filters(given, since, until, wanted_in(given.get("q", [""])[0]))


def _complaint(name: str, value: str, earlier: list[str], zone: tzinfo) -> str:
    """What is wrong with a filter's value, if anything."""
    if name not in FILTERS:
        return _("is not a filter") + suggestion(name, FILTERS)
    if not value:
        return ""
    if earlier and name not in EXACT_FILTERS:
        return _("is given twice")
    if len(earlier) == MAX_VALUES:
        return _("has more than %d values") % MAX_VALUES
    if len(value) > MAX_FILTER_LENGTH:
        return _("is longer than %d characters") % MAX_FILTER_LENGTH
    if unstorable := value_problems(value):
        return unstorable[0].message
    if name in CHOICES and value not in CHOICES[name]:
        return _("must be one of: %s") % ", ".join(CHOICES[name])
    if name == "q" and not any(wanted.words for wanted in wanted_in(value)):
        return _("needs a letter or a digit")
    if name in ("since", "until") and not _moment(name, value, zone):
        return _("must be a date or time such as 2026-03-31 or 2026-03-31T09:30:00Z")
    return ""


def _moment(name: str, text: str, zone: tzinfo) -> datetime | None:
    """Parse a date or time. A date stands for its whole day."""
    with suppress(ValueError, OverflowError):
        day = date.fromisoformat(text) + timedelta(days=name == "until")
        return datetime.combine(day, time(), zone).astimezone(UTC)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    return None
