"""Shows what a request would find for any agent. Nothing is called, and nothing is stored."""

import math
import time
from collections.abc import Iterator
from typing import Any, cast

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from audit.admin.display import badge, link, page_url, side_by_side
from audit.admin.forms import SelectField, TextField
from audit.admin.pages import Line
from audit.admin.readable import laid_out
from reach_site.console.finding.mode import mode_notice
from registry.admin.fields import named_choices
from registry.models import Capability
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.calls.authentication import in_context
from routing.calls.failures import Refusal
from routing.calls.request import ID
from routing.policy.caller import Caller
from routing.search import filling
from routing.search.choosing import choose
from routing.search.finding import Finding, Reason, Verdict, find
from routing.search.listing import Permitted, in_shadow, permitted
from routing.search.query import MAX_QUERY_LENGTH, split_tags
from routing.search.ranking import Candidate
from routing.search.searching import settled


def playground(request: HttpRequest) -> HttpResponse:
    if not sees_everything(request.user):
        raise PermissionDenied
    snapshot = current_snapshot()
    # A POST, to keep requests out of addresses and proxies' logs.
    form = forms.Form(request.POST if request.method == "POST" else None, initial=request.GET.dict())
    form.fields = _fields(snapshot)
    context: dict[str, Any] = {"title": _("Playground"), "form": form, "notice": mode_notice()}
    if form.is_valid():
        try:
            context |= _answer(snapshot, **form.cleaned_data)
        except Refusal as refusal:
            form.add_error("agent", refusal.failure.message)
    return TemplateResponse(request, "finding/playground.html", admin.site.each_context(request) | context)


def _fields(snapshot: Snapshot) -> dict[str, forms.Field]:
    return {
        "text": TextField(label=_("Request"), max_length=MAX_QUERY_LENGTH),
        "agent": SelectField(label=_("Agent"), choices=named_choices(snapshot.agents)),
        "user_id": TextField(label=_("End user"), required=False, max_length=cast(int, ID["maxLength"])),
        "tags": TextField(label=_("Tags"), required=False, help_text=_("Narrows the search. Separate with commas.")),
    }


def _answer(snapshot: Snapshot, text: str, agent: str, user_id: str, tags: str) -> dict[str, Any]:
    caller, _context = in_context(snapshot, Caller(snapshot.agents[agent]), {"user_id": user_id})
    offered, started = permitted(snapshot, caller, split_tags(tags)), time.monotonic()
    routed = settled(choose(offered, text), text)
    ms = 1000 * (time.monotonic() - started)
    finding = find(offered, text)
    rows = [_row(each, str(place)) for place, each in enumerate(finding.candidates, 1)]
    if shadows := in_shadow(snapshot, caller, split_tags(tags)):
        everything = Permitted(snapshot, sorted([*offered.tools, *shadows], key=lambda tool: tool.name))
        for place, each in enumerate(find(everything, text).candidates, 1):
            if each.tool.state == Capability.State.SHADOW:
                rows.insert(place - 1, _row(each, _("would be %(place)d") % {"place": place}))
    shown, whole = sum(each.document.tokens for each in finding.candidates), finding.view.tokens
    table = {
        "title": _("Candidates"),
        "columns": (_("Place"), _("Tool"), _("Score"), _("Meaning"), _("Words"), _("Tokens")),
        "rows": rows,
        "empty": _("None of this agent's tools is relevant."),
    }
    counts = [
        (_("Confidence"), f"{math.floor(100 * routed.confidence)}%"),
        (_("Tools shown"), _("%(some)d of %(all)d") % {"some": len(finding.candidates), "all": len(offered.tools)}),
        (_("Tokens saved of %(all)s") % {"all": f"{whole:,}"}, f"{whole - shown:,}"),
        (_("Time"), f"{ms:.0f} ms"),
    ]
    return {"lines": list(_lines(routed, text)), "counts": counts, "table": table}


def _lines(finding: Finding, text: str) -> Iterator[Line]:
    strategies = {
        "rule": _("an owner's trigger, or the tool's name"),
        "hybrid": _("words and meaning"),
        "lexical": _("words alone"),
        "llm": _("the language model chose among the best"),
    }
    reasons = {
        Reason.CHANGE_NOT_OFFERED: _("it asks for a change that none of this agent's tools makes"),
        Reason.LOOKUP_NOT_OFFERED: _("it asks about something that none of this agent's tools looks up"),
        Reason.PROHIBITION: _("it only says what not to do"),
    }
    if tool := finding.choice:
        verdict = side_by_side(badge("success", _("Chosen")), tool.name)
    elif finding.reason:
        verdict = side_by_side(badge("failed", _("No fit")), reasons[finding.reason])
    else:
        verdict = badge("warning", _("Unsure")) if finding.verdict == Verdict.UNSURE else badge("failed", _("No fit"))
    yield Line(label=_("Route"), value=verdict)
    yield Line(label=_("Strategy"), value=side_by_side(badge(finding.strategy), strategies[finding.strategy]))
    if tool:
        params = filling.fill(tool, text, {}, finding.triggered.get(tool.name, {}), finding.wanted_text)
        yield Line(label=_("Parameters"), value=laid_out(params) if params else "-")
        if names := filling.missing(tool, params):
            yield Line(label=_("Missing"), value=", ".join(names))


def _row(candidate: Candidate, place: str) -> tuple[Any, ...]:
    tool = candidate.tool
    name = link(page_url(Capability, "change", tool.id), tool.name)
    shown = side_by_side(name, badge("shadow", _("Shadow"))) if tool.state == Capability.State.SHADOW else name
    figures = (f"{candidate.score:.2f}", f"{candidate.meaning:.2f}" if candidate.meaning else "-")
    return place, shown, *figures, f"{candidate.words:.1f}", f"{candidate.document.tokens:,}"
