"""Lists requests that can become a tool's examples: those that missed it, and those that the gateway suggests."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from reach_base.pages.display import moment
from reach_base.pages.views import paginate, render_page, require
from reach_base.problems import InvalidInput
from reach_site.console.guided.workspace import may_register
from reach_site.console.statistics import may_see_usage
from registry.admin.base import linked_names, person_of
from registry.models import Person
from registry.roles import sees_everything
from routing.search.learning.examples import accept, add_example, dismiss, editable_tools, open_suggestions
from routing.search.learning.reports import Outcome, grouped_searches, requests_in
from routing.search.learning.searches import KEPT_FOR

REQUESTS_A_PAGE = 50
SUGGESTIONS_A_PAGE = 100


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
    context = {
        "is_outranked": is_outranked,
        "page": page,
        "rows": rows,
        "tool": links[name],
        "sees_all": sees_everything(person),
        "days": KEPT_FOR.days,
    }
    return render_page(request, "finding/misses.html", title, **context)


def add_and_report(request: HttpRequest, name: str, text: str, answers: str) -> None:
    try:
        add_example(person_of(request), name, text, answers)
        messages.success(request, _("Added as an example of %(tool)s.") % {"tool": name})
    except InvalidInput as error:
        messages.error(request, str(error))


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
        try:
            accept(person, suggestion, request.POST.get("text", ""))
            messages.success(request, _("Added as an example of %(tool)s.") % {"tool": suggestion.capability})
        except InvalidInput as error:
            messages.error(request, str(error))
