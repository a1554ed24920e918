"""Helpers for console pages that are plain views rather than a model's list or form."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.http import HttpRequest
from django.template.response import TemplateResponse

from reach_base.pages.base import Line


def require(allowed: object) -> None:
    """Answer 403 unless the person is allowed."""
    if not allowed:
        raise PermissionDenied


def render_page(request: HttpRequest, template: str, title: Any, /, **context: Any) -> TemplateResponse:
    """Render a template with the console's sidebar and header."""
    return TemplateResponse(request, template, admin.site.each_context(request) | {"title": title} | context)


def render_sections(request: HttpRequest, title: Any, sections: Any, **context: Any) -> TemplateResponse:
    """Render a page of sections, each a heading with its lines."""
    return render_page(request, "console/row.html", title, sections=sections, **context)


def render_form(request: HttpRequest, title: Any, form: forms.Form, notice: Any, button: Any) -> TemplateResponse:
    """Render a page that is one form, under a notice of what sending it does."""
    sections = [(None, [Line(field) for field in form])]
    return render_sections(request, title, sections, form=form, notices=[notice], submit_label=button)


def make_form(request: HttpRequest, fields: Mapping[str, forms.Field], initial: Any = None) -> forms.Form:
    """Return a form with these fields, bound to the request's data if it is a POST."""
    form = forms.Form(request.POST if request.method == "POST" else None, initial=initial)
    form.fields = dict(fields)
    return form


def paginate(request: HttpRequest, rows: Any, size: int, parameter: str = "page") -> Page[Any]:
    """Return the page of rows that the address asks for, or the nearest that exists."""
    return Paginator(rows, size).get_page(request.GET.get(parameter))


def wants_json(request: HttpRequest) -> bool:
    """Whether the page's script is asking for an update, rather than the browser for the page."""
    return request.get_preferred_type(["text/html", "application/json"]) == "application/json"
