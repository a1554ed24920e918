"""Answers for addresses that Django's and unfold's own views would fail on."""

from collections.abc import Callable

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

View = Callable[[HttpRequest], HttpResponse]


def refuse_nul(get_response: View) -> View:
    """Middleware. PostgreSQL cannot even compare text that holds a NUL. Forms check their own fields."""

    def respond(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or any("\x00" in name + "".join(values) for name, values in request.GET.lists()):
            return render(request, "400.html", status=400)
        return get_response(request)

    return respond


def find_page(request: HttpRequest) -> HttpResponse:
    """Unfold's quick search. It fails on a bad page number, and our few results never need one."""
    query = request.GET.copy()
    query.pop("page", None)
    request.GET = query  # type: ignore[assignment]
    return admin.site.search(request)  # type: ignore[attr-defined]
