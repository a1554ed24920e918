"""The history's search form and results. The address holds the whole search."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.http import urlencode
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _
from unfold.widgets import INPUT_CLASSES

from audit.admin.display import badge, link, moment, page_url
from audit.admin.forms import SelectField, TextField
from audit.models import Entry
from audit.search.filters import FILTERS, Filters, read_filters
from audit.search.finding import search
from audit.search.scope import Scope
from audit.search.words import parameters_of
from reach_base import exact_json
from reach_base.problems import InvalidInput

# The rest are folded away until one of them is used.
_ALWAYS_SHOWN = ("since", "until", "agent", "user", "capability", "service", "status", "kind")
_EXAMPLES = {"q": _("An order number, an amount, a word"), "status": "success, failed, unknown…"}
_PARAMETERS_SHOWN = 140


def filters_in(query: QueryDict) -> Filters:
    return read_filters((name, value) for name, values in query.lists() if name != "cursor" for value in values)


def trace_link(trace_id: str, text: Any = None) -> str:
    return trace_id and link(f"/admin/traces/?{urlencode({'id': trace_id})}", text or trace_id)


def search_context(request: HttpRequest, scope: Scope) -> dict[str, Any]:
    cursor, typed = request.GET.get("cursor", ""), request.GET.dict()
    try:
        filters = filters_in(request.GET)
        page = search(filters, scope, cursor)
    except InvalidInput as error:
        problems = [f"{FILTERS.get(each.field, each.field)} {each.message}." for each in error.problems]
        return _form_context(typed) | {"problems": problems}
    times = {"since": filters.since, "until": filters.until}
    typed |= {name: at.replace(tzinfo=None).isoformat(timespec="seconds") for name, at in times.items() if at}
    older = page.next_cursor and page_url(Entry, "changelist", **filters.given, cursor=page.next_cursor)
    return _form_context(typed) | {
        "rows": [_row(entry) for entry in page.entries],
        "filtered": bool(filters.given),
        "newest": cursor and page_url(Entry, "changelist", **filters.given),
        "older": older,
        "export": page_url(Entry, "export", **filters.given),
    }


def _form_context(typed: dict[str, Any]) -> dict[str, Any]:
    form = forms.Form(initial=typed, label_suffix="")
    form.fields = {name: _field(name) for name in FILTERS}
    folded = [name for name in FILTERS if name not in ("q", *_ALWAYS_SHOWN)]
    return {
        "words": form["q"],
        "shown": [form[name] for name in _ALWAYS_SHOWN],
        "folded": [form[name] for name in folded],
        "unfolded": any(typed.get(name) for name in folded),
    }


def _field(name: str) -> forms.Field:
    options: dict[str, Any] = {"label": FILTERS[name], "required": False}
    if name == "kind":
        choices: Iterable[Any] = [("", _("Any")), *Entry.Kind.choices]
        return SelectField(choices=choices, **options)
    if name in ("since", "until"):
        attributes = {"type": "datetime-local", "step": 1, "class": " ".join(INPUT_CLASSES)}
        return forms.CharField(widget=forms.TextInput(attributes), **options)
    field = TextField(**options)
    field.widget.attrs["placeholder"] = _EXAMPLES.get(name, False)
    return field


def _row(entry: Entry) -> dict[str, Any]:
    params = parameters_of(entry)
    return {
        "entry": entry,
        "time": link(page_url(entry, "change", entry.pk), moment(entry.at) if entry.at else entry.pk),
        "kind": capfirst(entry.get_kind_display()),
        "what": Truncator(entry.capability or entry.subject).chars(70),
        "params": Truncator(exact_json.dumps_text(params)).chars(_PARAMETERS_SHOWN) if params else "",
        "status": entry.status and badge(entry.status),
        "trace": trace_link(entry.trace_id, _("Trace")),
    }
