from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from audit.admin.display import page_url
from registry.admin.base import person_of
from registry.proposals.stages import standings


def tool_home(request: HttpRequest, name: str) -> HttpResponse:
    if (standing := standings(person_of(request), [name]).get(name)) is None:
        raise Http404
    shown = standing.row or standing.proposal
    assert shown
    return redirect(page_url(shown, "change", shown.pk))
