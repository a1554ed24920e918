"""The history's search form and results, and the mark of an altered entry. The address holds the whole search."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from django.http import HttpRequest
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _
from unfold.widgets import INPUT_CLASSES

from audit.history.search import index
from audit.history.search.filters import ENTRIES, EXACT_FILTERS, FILTERS, REQUESTS, Filters, exact_values, read_filters
from audit.history.search.results import page_of
from audit.history.search.scope import NAMED, Scope, choices_for
from audit.models import Entry
from reach_base.pages.display import badge, link, moment, page_url
from reach_base.pages.lists import shortcuts
from reach_base.pages.readable import in_brief
from reach_base.problems import InvalidInput, Problem

ALTERED = _("This history entry was altered after it was written. Do not rely on what it says.")
SOME_ALTERED = _("What is marked Not valid was altered after it was written. Do not rely on what it says.")

_LABELS = FILTERS | {"since": _("From"), "until": _("Before"), "view": _("Show"), "day": _("One day")}
# The rest are folded away until one of them is used.
_ALWAYS_SHOWN = ("agent", "user", "capability", "service", "status", "kind")
# Ways to set `since` and `until`.
_DAYS = ("days", "day")
# What entries other than those of calls have as their status.
_OTHER_STATUSES = ("approved", "applied", "not_applied", "created", "changed", "deleted", "acknowledged")
_NOTE_SHOWN = 140
# Entries of these kinds are about what an agent asked, whoever then acted on it.
_ASKED_BY_AGENT = (*Entry.REQUEST_KINDS, *Entry.EVENT_KINDS, Entry.Kind.SEARCH, Entry.Kind.TOKEN)
_DEEDS = {
    "approved": _("approved by %s"),
    "rejected": _("rejected by %s"),
    "cancelled": _("cancelled by %s"),
    "applied": _("%s found that it took effect"),
    "not_applied": _("%s found that it left no effect"),
}


def mark_of(*entries: Entry) -> str:
    """A badge if any of the entries fails its check, and otherwise nothing."""
    return "" if all(entry.verified for entry in entries) else badge("invalid", _("Not valid: altered"))


def filters_in(request: HttpRequest) -> Filters:
    """Read the filters, or raise `InvalidInput`. Unlike the API's, they default to requests and the person's zone."""
    asked = {name: values for name, values in request.GET.lists() if name not in ("cursor", *_DAYS)}
    asked = {"view": [REQUESTS]} | asked | _days_asked(request)
    pairs = ((name, value) for name, values in asked.items() for value in values)
    filters = read_filters(pairs, timezone.get_current_timezone())
    known = {
        name: list(dict.fromkeys(_known_spelling(request.user, name, value) for value in values))
        for name, values in filters.given.items()
        if name in (*NAMED, "status")
    }
    return Filters(filters.given | known, filters.since, filters.until, filters.wanted)


def search_url(filters: Filters, page: str = "changelist", **more: str) -> str:
    """The address of a search. Times get their offset, so that it means the same to a colleague in another zone."""
    query = {name: values for name, values in filters.given.items() if values != [REQUESTS] or name != "view"}
    query |= {name: [_local(at).isoformat()] for name, at in _times(filters).items()}
    return f"{page_url(Entry, page)}?{urlencode(query | more, doseq=True)}".removesuffix("?")


def plainer_url(request: HttpRequest) -> str:
    """A tidier address for what the form sent, if there is one: no blank fields, and Yesterday as dates."""
    if any(name in _DAYS or "" in values for name, values in request.GET.lists()):
        with suppress(InvalidInput):
            cursor = request.GET.get("cursor")
            return search_url(filters_in(request), **{"cursor": cursor} if cursor else {})
    return ""


def trace_link(trace_id: str, text: Any = None) -> str:
    return trace_id and link(f"/admin/traces/?{urlencode({'id': trace_id})}", text or trace_id)


def search_context(request: HttpRequest, scope: Scope) -> dict[str, Any]:
    """Run the search, and give the template its form and results."""
    cursor = request.GET.get("cursor", "")
    try:
        filters = filters_in(request)
        entries, next_cursor = page_of(filters, scope, cursor)
    except InvalidInput as error:
        problems = [f"{_LABELS.get(each.field, each.field)} {each.message}." for each in error.problems]
        return _form_context(request, dict(request.GET.lists()), []) | {"problems": problems}
    chosen = filters.given | {"view": [REQUESTS if filters.by_request else ENTRIES]}
    chosen |= {name: [_local(at).replace(tzinfo=None).isoformat()] for name, at in _times(filters).items()}
    every_entry = Filters(filters.given | {"view": [ENTRIES]}, filters.since, filters.until)
    return _form_context(request, chosen, entries) | {
        "rows": [result_row(entry, filters.by_request) for entry in entries],
        "by_request": filters.by_request,
        "warning": any(mark_of(entry, *entry.events) for entry in entries) and SOME_ALTERED,
        "filtered": filters.given.keys() != {"view"},
        "newest": cursor and search_url(filters),
        "older": next_cursor and search_url(filters, cursor=next_cursor),
        "every_entry": search_url(every_entry),
        "export": search_url(filters, "export"),
    }


def _days_asked(request: HttpRequest) -> dict[str, list[str]]:
    name, day = (request.GET.get(name, "") for name in _DAYS)
    if name:
        if (days := shortcuts().get(name)) is None:
            raise InvalidInput(Problem("days", _("must be one of: %s") % ", ".join(shortcuts())))
        return {"since": [days.first.isoformat()], "until": [days.last.isoformat()]}
    try:
        return {name: [date.fromisoformat(day).isoformat()] for name in ("since", "until") if day}
    except ValueError:
        raise InvalidInput(Problem("day", str(_("must be a date such as 2026-03-31")))) from None


def _times(filters: Filters) -> dict[str, datetime]:
    return {name: at for name, at in (("since", filters.since), ("until", filters.until)) if at}


def _local(at: datetime) -> datetime:
    with suppress(OverflowError):
        return timezone.localtime(at)
    return at


def _form_context(request: HttpRequest, chosen: dict[str, list[str]], entries: list[Entry]) -> dict[str, Any]:
    fields = {name: {"name": name, "label": label, "values": chosen.get(name, [])} for name, label in _LABELS.items()}
    for name in NAMED:
        # Many end users are registered nowhere, so those in the results are offered too.
        in_sight = (value for entry in entries for _name, value in exact_values(entry, [name]))
        fields[name]["offered"] = sorted({*choices_for(request.user, name), *in_sight})
    statuses = [*choices_for(request.user, "status"), *_OTHER_STATUSES, *filter(None, chosen.get("status", ()))]
    fields["status"]["ticks"] = {status: capfirst(status.replace("_", " ")) for status in statuses}
    fields["kind"]["ticks"] = dict(Entry.Kind.choices)
    folded = [name for name in EXACT_FILTERS if name not in _ALWAYS_SHOWN]
    return {
        "fields": fields,
        "shown": [fields[name] for name in _ALWAYS_SHOWN],
        "folded": [fields[name] for name in folded],
        "unfolded": any(any(chosen.get(name, ())) for name in folded),
        "shortcuts": shortcuts(),
        "input_class": " ".join(INPUT_CLASSES),
        "choices_url": page_url(Entry, "choices"),
    }


def result_row(entry: Entry, by_request: bool) -> dict[str, Any]:
    """What the list shows of one entry or request."""
    params, at = entry.parameters, entry.requested_at if by_request else entry.at
    time: Any = moment(at) if at else _("Entry %s") % entry.pk
    if entry.pk:
        time = link(page_url(entry, "change", entry.pk), time)
    asked_by_agent = entry.kind in _ASKED_BY_AGENT
    return {
        "entry": entry,
        "time": time,
        "kind": capfirst(entry.get_kind_display()),
        "who": (entry.agent or entry.actor) if asked_by_agent else (entry.actor or entry.agent),
        "user": entry.user and (_("for %s") if asked_by_agent else _("about %s")) % entry.user,
        "what": Truncator(entry.capability or entry.subject).chars(70),
        "params": in_brief(params) if params else "",
        "count": entry.kind == Entry.Kind.FLOOD and entry.detail.get("count"),
        "status": entry.status and badge(entry.status),
        "mark": mark_of(entry),
        "deeds": list(_deeds(entry)) if asked_by_agent and entry.agent else [],
        "trace": trace_link(entry.trace_id, _("Trace")),
    }


def _deeds(entry: Entry) -> Iterator[dict[str, Any]]:
    """What people did about a request. Its own entry adds whatever its votes do not already say."""
    for event in entry.events:
        note = event.summary.get("note")
        yield {
            "text": _deed(event.status, event.actor) if event.actor else f"{event.get_kind_display()}: {event.status}",
            "at": event.at and link(page_url(event, "change", event.pk), moment(event.at)),
            "note": note and Truncator(str(note)).chars(_NOTE_SHOWN),
            "mark": mark_of(event),
        }
    said = {(event.status, event.actor) for event in entry.events}
    own = [*(("approved", person) for person in entry.approvers), (entry.status, entry.actor)]
    for status, person in dict.fromkeys(own):
        if person and (status, person) not in said:
            yield {"text": _deed(status, person)}


def _deed(status: str, person: str) -> str:
    return _DEEDS.get(status, _("by %s")) % person


def _known_spelling(person: Any, name: str, typed: str) -> str:
    """Correct the case of a filter's value: `Support` stands for `support`, unless the history has both spellings."""
    alike = [value for value in choices_for(person, name, typed) if value.casefold() == typed.casefold()]
    if len(alike) != 1 or alike == [typed]:
        return typed
    return typed if index.has_value(name, typed) else alike[0]
