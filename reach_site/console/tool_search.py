"""Pages about how agents find tools: the playground, searches that went wrong, and suggested examples.

The playground calls and stores nothing. An owner searches their catalogue and never an agent's tools, which may include
another team's private ones.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from reach_base.pages.base import Line
from reach_base.pages.display import badge, moment, side_by_side, tool_link
from reach_base.pages.forms import SelectField, TextField, add_problems, problems_as_message
from reach_base.pages.readable import laid_out
from reach_base.pages.views import make_form, paginate, render_page, require
from reach_base.problems import InvalidInput, Problem
from reach_base.text.triggers import folded
from reach_site.console.guided.workspace import may_register
from reach_site.console.statistics import may_see_usage
from registry.access.ownership import visible_capabilities
from registry.admin.base import person_of
from registry.admin.fields import named_choices
from registry.admin.links import linked_names, with_home_page
from registry.lifecycle.stages import standings
from registry.manifests.kinds.capabilities import MAX_EXAMPLE_LENGTH
from registry.models import Capability, Person
from registry.roles import sees_everything
from registry.snapshot import CapabilityEntry, Snapshot, current_snapshot
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import in_context
from routing.calls.request import ID
from routing.policy.caller import Caller
from routing.search import parameters
from routing.search.catalogue import catalogue_of
from routing.search.explanations import Placing, as_searched, placing_of, placings, supposing
from routing.search.findings import Finding, Reason, Verdict, choose, find
from routing.search.learning.examples import (
    accept,
    add_example,
    digest_of,
    dismiss,
    editable_tools,
    may_add_example,
    open_suggestions,
)
from routing.search.learning.reports import Outcome, grouped_searches, requests_in
from routing.search.learning.searches import KEPT_FOR
from routing.search.listing import Permitted, in_shadow, permitted
from routing.search.queries import MAX_QUERY_LENGTH, break_tie, split_tags
from routing.search.ranking.index import Mode, indexer

# Any other tool's name can be typed.
NAMES_OFFERED = 200
WORDS_SHOWN = 8

REQUESTS_A_PAGE = 50
SUGGESTIONS_A_PAGE = 100


def playground(request: HttpRequest) -> HttpResponse:
    require(may_see_usage(request))
    person = person_of(request)
    # A POST, to keep requests out of addresses and proxies' logs.
    form = make_form(request, _fields(person), request.GET.dict())
    context: dict[str, Any] = {
        "form": form,
        "notice": mode_notice() if sees_everything(person) else "",
        "sees_all": sees_everything(person),
        "names": visible_capabilities(person).values_list("name", flat=True)[:NAMES_OFFERED],
    }
    if form.is_valid():
        asked = form.cleaned_data
        example = " ".join((asked["example"] or asked["text"]).split())
        if "add" in request.POST:
            add_and_report(request, asked["tool"], example, digest_of(asked["text"]))
        try:
            context |= _answer(current_snapshot(), person, asked, example)
        except Refusal as refusal:
            form.add_error("agent", refusal.failure.message)
        except InvalidInput as error:
            add_problems(form, error.problems)
    return render_page(request, "finding/playground.html", _("Playground"), **context)


def _fields(person: Person) -> dict[str, forms.Field]:
    fields: dict[str, forms.Field] = {"text": TextField(label=_("Request"), max_length=MAX_QUERY_LENGTH)}
    if sees_everything(person):
        agents = [("", _("None: search every live tool")), *named_choices(current_snapshot().agents)]
        fields["agent"] = SelectField(label=_("Agent"), choices=agents, required=False)
        fields["user_id"] = TextField(label=_("End user"), required=False, max_length=cast(int, ID["maxLength"]))
        about_tags = _("Narrows the search. Separate with commas.")
        fields["tags"] = TextField(label=_("Tags"), required=False, help_text=about_tags)
    about_tool = _("The name of the tool that should be found. It may be a draft, or in review.")
    about_example = _("One to try on that tool. Blank tries the request itself.")
    fields["tool"] = TextField(label=_("Tool"), required=False, help_text=about_tool)
    fields["tool"].widget.attrs["list"] = "tool-names"
    fields["example"] = TextField(
        label=_("Example"), required=False, max_length=MAX_EXAMPLE_LENGTH, help_text=about_example
    )
    return fields


def _answer(snapshot: Snapshot, person: Person, asked: dict[str, str], example: str) -> dict[str, Any]:
    text, tool = asked["text"], _chosen_tool(snapshot, person, asked)
    live, shadows = _searched(snapshot, person, asked)
    offered, started = supposing(live, tool) if tool else live, time.monotonic()
    routed = break_tie(choose(offered, text), text)
    ms = 1000 * (time.monotonic() - started)
    finding = find(offered, text)
    names = [each.tool.name for each in finding.candidates]
    own = with_home_page(person, names) | {asked["tool"]}
    rows = [_row(each, str(each.place), name in own) for name, each in placings(finding, names).items()]
    if shadows := [each for each in shadows if each.name != asked["tool"]]:
        widened = find(Permitted(snapshot, sorted([*live.tools, *shadows], key=lambda each: each.name)), text)
        hidden = [each.tool.name for each in widened.candidates if each.tool in shadows]
        for each in placings(widened, hidden).values():
            rows.insert((each.place or 1) - 1, _row(each, _("would be %(place)d") % {"place": each.place}, True))
    shown, whole = sum(each.document.tokens for each in finding.candidates), finding.view.tokens
    table = {
        "title": _("Candidates"),
        "columns": (_("Place"), _("Tool"), _("Score"), _("Meaning"), _("Words"), _("Tokens"), _("Why")),
        "rows": rows,
        "empty": _("None of these tools is relevant."),
    }
    counts = [
        (_("Confidence"), f"{math.floor(100 * routed.confidence)}%"),
        (_("Tools shown"), _("%(some)d of %(all)d") % {"some": len(finding.candidates), "all": len(offered.tools)}),
        (_("Tokens saved of %(all)s") % {"all": f"{whole:,}"}, f"{whole - shown:,}"),
        (_("Time"), f"{ms:.0f} ms"),
    ]
    supposed = {"is_supposed": offered is not live}
    comparison = tool and _compare_with_example(person, live, tool, finding, example) | supposed
    return {"lines": list(_lines(routed, text)), "counts": counts, "table": table, "comparison": comparison}


def _chosen_tool(snapshot: Snapshot, person: Person, asked: dict[str, str]) -> CapabilityEntry | None:
    """Return the tool that the form names. Another team's gets the same error as one that does not exist."""
    if not (name := asked["tool"]):
        if asked["example"]:
            raise InvalidInput(Problem("tool", _("name the tool to try the example on.")))
        return None
    standing = standings(person, [name]).get(name)
    if tool := standing and as_searched(snapshot, standing):
        return tool
    text = _("no tool has this name.") if sees_everything(person) else _("none of your tools has this name.")
    raise InvalidInput(Problem("tool", text))


def _searched(snapshot: Snapshot, person: Person, asked: dict[str, str]) -> tuple[Permitted, list[CapabilityEntry]]:
    """Return the live tools to search, and those in shadow that the agent would also be shown."""
    if not asked.get("agent"):
        if needless := [name for name in ("user_id", "tags") if asked.get(name)]:
            raise InvalidInput(Problem(needless[0], _("choose an agent too.")))
        return catalogue_of(snapshot, person).permitted, []
    caller, _context = in_context(snapshot, Caller(snapshot.agents[asked["agent"]]), {"user_id": asked["user_id"]})
    tags = split_tags(asked["tags"])
    return permitted(snapshot, caller, tags), in_shadow(snapshot, caller, tags)


def _compare_with_example(
    person: Person, live: Permitted, tool: CapabilityEntry, now: Finding, example: str
) -> dict[str, Any]:
    """Return the tool's rank now, and its rank with the example added."""
    sides = [(_("Now"), placings(now, [tool.name])[tool.name])]
    is_new = folded(example) not in map(folded, tool.examples)
    fits = len(example) <= MAX_EXAMPLE_LENGTH
    if is_new and fits:
        taught = supposing(live, replace(tool, examples=[*tool.examples, example]))
        sides.append((_("With the example"), placing_of(taught, now.wanted_text, tool.name)))
    return {
        "tool": tool_link(tool.name),
        "sides": [(title, each.place, f"{each.candidate.score:.2f}", _why(each)) for title, each in sides],
        "example": example,
        "is_new": is_new,
        "too_long": not fits and MAX_EXAMPLE_LENGTH,
        "may_add": may_add_example(person, tool.name),
    }


def _lines(finding: Finding, text: str) -> Iterator[Line]:
    strategies = {
        "rule": _("an owner's trigger, or the tool's name"),
        "hybrid": _("words and meaning"),
        "lexical": _("words alone"),
        "llm": _("the language model chose among the best"),
    }
    reasons = {
        Reason.CHANGE_NOT_OFFERED: _("it asks for a change that none of these tools makes"),
        Reason.LOOKUP_NOT_OFFERED: _("it asks about something that none of these tools looks up"),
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
        params = parameters.fill(tool, text, {}, finding.triggered.get(tool.name, {}), finding.wanted_text)
        yield Line(label=_("Parameters"), value=laid_out(params) if params else "-")
        if names := parameters.missing(tool, params):
            yield Line(label=_("Missing"), value=", ".join(names))


def _row(placing: Placing, place: str, is_own: bool) -> tuple[Any, ...]:
    """Return a row of the table. Another team's tool gets no reason, which would give away its triggers."""
    candidate, tool = placing.candidate, placing.candidate.tool
    name = tool_link(tool.name) if is_own else tool.name
    shown = side_by_side(name, badge("shadow", _("Shadow"))) if tool.state == Capability.State.SHADOW else name
    figures = (f"{candidate.score:.2f}", f"{candidate.meaning:.2f}" if candidate.meaning else "-")
    why = _why(placing) if is_own else _("It is not one of yours.")
    return place, shown, *figures, f"{candidate.words:.1f}", f"{candidate.document.tokens:,}", why


def _why(placing: Placing) -> str:
    shared, lacking = (", ".join(words[:WORDS_SHOWN]) for words in (placing.shared, placing.lacking))
    sentences = [
        placing.is_triggered and _("A trigger, or its name, matches."),
        _("It has the words: %s.") % shared if shared else _("It has none of the request's words."),
        shared and lacking and _("It lacks: %s.") % lacking,
        placing.place and not (shared or placing.is_triggered) and _("It is found by meaning."),
        placing.is_ruled_out and _("Routing passes it over, as it does not do what is asked."),
    ]
    return " ".join(each for each in sentences if isinstance(each, str) and each)


def mode_notice() -> str:
    """Say why search is not using meaning for every tool, or return nothing."""
    mode = indexer.mode(current_snapshot())
    if mode == Mode.INDEXING:
        return _("Tools are being indexed. Until that is done, some are found by their words alone.")
    if mode == Mode.LEXICAL and not indexer.problem:
        return _("Search is lexical: no model is set, so a request must share words with its tool.")
    return model_problem()


def model_problem() -> str:
    text = _("Search is lexical, because the model %(model)s cannot be used: %(cause)s")
    return indexer.problem and text % {"model": settings.REACH_ENCODER, "cause": indexer.problem}


def misses_page(request: HttpRequest, outcome: Outcome) -> HttpResponse:
    """List the requests that found nothing, or that put the wrong tool first."""
    require(may_see_usage(request))
    person, name = person_of(request), request.GET.get("tool", "")
    if request.method == "POST":
        add_and_report(request, *(request.POST.get(field, "") for field in ("tool", "text", "answers")))
        return redirect(request.get_full_path())
    page = paginate(request, grouped_searches(person, outcome, name), REQUESTS_A_PAGE)
    misses = requests_in(person, outcome, page)
    near = {tool for miss in misses for tool in miss.places}
    editable = set(editable_tools(person).filter(name__in=near).values_list("name", flat=True))
    links = linked_names(person, [name, *near, *(miss.first for miss in misses)])
    rows: list[dict[str, Any]] = [
        {
            "miss": miss,
            "last_at": moment(miss.last_at),
            "first": links[miss.first],
            "tools": [(tool, links[tool], place, tool in editable) for tool, place in miss.places.items()],
            "is_editable": not editable.isdisjoint(miss.places),
        }
        for miss in misses
    ]
    is_outranked = outcome == Outcome.OUTRANKED
    title = _("Requests that put the wrong tool first") if is_outranked else _("Requests that found nothing")
    context = {"is_outranked": is_outranked, "sees_all": sees_everything(person), "days": KEPT_FOR.days}
    return render_page(request, "finding/misses.html", title, page=page, rows=rows, tool=links[name], **context)


def add_and_report(request: HttpRequest, name: str, text: str, answers: str) -> None:
    with problems_as_message(request):
        add_example(person_of(request), name, text, answers)
        messages.success(request, _("Added as an example of %(tool)s.") % {"tool": name})


def examples_page(request: HttpRequest) -> HttpResponse:
    """List the suggested examples, for an owner to accept or dismiss."""
    require(may_register(request))
    person = person_of(request)
    if request.method == "POST":
        _decide(request, person)
        return redirect(request.get_full_path())
    waiting = open_suggestions(person).select_related("capability").order_by("capability__name", "-times", "pk")
    page = paginate(request, waiting, SUGGESTIONS_A_PAGE)
    return render_page(request, "finding/examples.html", _("Suggested examples"), page=page)


def _decide(request: HttpRequest, person: Person) -> None:
    number = request.POST.get("suggestion", "")
    suggestion = open_suggestions(person).filter(pk=number).first() if number.isdecimal() else None
    if suggestion is None:
        messages.error(request, _("That suggestion is no longer waiting."))
    elif "dismiss" in request.POST:
        dismiss(suggestion)
    else:
        with problems_as_message(request):
            accept(person, suggestion, request.POST.get("text", ""))
            messages.success(request, _("Added as an example of %(tool)s.") % {"tool": suggestion.capability})
