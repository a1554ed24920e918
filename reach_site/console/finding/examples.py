"""Suggested examples, for an owner to accept or dismiss."""

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from reach_base.problems import InvalidInput
from reach_site.console.guided.workspace import may_register
from registry.admin.base import person_of
from registry.models import Person
from routing.search.suggestions import accept, dismiss, open_suggestions

PAGE_SIZE = 100


def examples_page(request: HttpRequest) -> HttpResponse:
    if not may_register(request):
        raise PermissionDenied
    person = person_of(request)
    if request.method == "POST":
        _decide(request, person)
        return redirect(request.get_full_path())
    waiting = open_suggestions(person).select_related("capability").order_by("capability__name", "-times", "pk")
    context = {
        "title": _("Suggested examples"),
        "page": Paginator(waiting, PAGE_SIZE).get_page(request.GET.get("page")),
    }
    return TemplateResponse(request, "finding/examples.html", admin.site.each_context(request) | context)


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
