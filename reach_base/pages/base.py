"""The base class of every model's console pages. It saves no row itself: subclasses call the shared functions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django import forms
from django.apps import apps
from django.contrib import messages
from django.contrib.admin.utils import label_for_field, unquote
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import page_url, shown
from reach_base.pages.forms import problems_as_message, problems_on
from reach_base.pages.lists import ListAdmin


@dataclass(frozen=True)
class Operation:
    """A button on a row's page. After a confirmation, it runs the admin's method called `name`."""

    name: str
    label: Any
    consequence: Any
    permission: str
    applies: Callable[[Any], bool]


@dataclass(frozen=True)
class Line:
    """One line of a page: a form field, or a label with a value."""

    field: forms.BoundField | None = None
    label: Any = ""
    value: Any = ""


class ConsoleAdmin(ListAdmin):
    """A model's list and row pages, read-only until a subclass gives it `form_fields` and `submit`, or `operations`.

    Each name in `fieldsets` is shown as the form's field of that name, or else as the result of the admin's method, or
    else as the row's attribute.
    """

    actions: Any = None
    operations: tuple[Operation, ...] = ()
    submit_label: Any = _("Save")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def form_fields(self, request: HttpRequest, row: Any) -> dict[str, forms.Field]:
        """Return the form's fields. Called only for someone who may write, and with no row when adding."""
        raise NotImplementedError

    def submit(self, request: HttpRequest, form: forms.Form, row: Any) -> HttpResponse:
        """Carry out a valid form. Raises `InvalidInput`, having changed nothing."""
        raise NotImplementedError

    def notices(self, request: HttpRequest, row: Any) -> Iterable[Any]:
        """Return what someone should know before reading or changing the row."""
        return ()

    def links(self, request: HttpRequest, row: Any) -> Iterable[tuple[Any, str]]:
        """Return the label and address of each other page about the row."""
        return ()

    def history_subject(self, row: Any) -> str:
        """Return the name under which the history records changes to the row, if it does."""
        return ""

    def title_of(self, row: Any) -> Any:
        return str(row)

    def value_of(self, request: HttpRequest, row: Any, name: str) -> Any:
        if method := getattr(self, name, None):
            return method(row)
        return getattr(row, f"get_{name}_display", lambda: getattr(row, name))()

    def label_of(self, name: str) -> Any:
        return capfirst(str(label_for_field(name, self.model, self)))

    def sections(self, request: HttpRequest, row: Any, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        """Yield each fieldset's title and lines, leaving out empty values."""
        for title, options in self.get_fieldsets(request, row):
            found = []
            for name in options["fields"]:
                if form and name in form.fields:
                    found.append(Line(form[name]))
                elif row and (value := self.value_of(request, row, name)) not in (None, ""):
                    found.append(Line(label=self.label_of(name), value=shown(value)))
            yield title, found

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *_: Any, **__: Any) -> HttpResponse:
        row = None if object_id is None else self.visible_row(request, object_id)
        posted, form = request.method == "POST", None
        if self.has_change_permission(request, row) if row else self.has_add_permission(request):
            form = forms.Form(request.POST if posted else None, initial={} if row or posted else request.GET.dict())
            form.fields = self.form_fields(request, row)
            if form.is_valid():
                with problems_on(form):
                    return self.submit(request, form, row)
        elif posted or row is None:
            raise PermissionDenied
        return self.row_page(request, row, form)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        if url := self._history_url(request, self.visible_row(request, object_id)):
            return redirect(url)
        raise PermissionDenied

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        raise PermissionDenied

    def get_urls(self) -> list[URLPattern]:
        view, prefix = self.admin_site.admin_view(self._operate), f"{self.opts.app_label}_{self.opts.model_name}"
        own = [
            path(f"<object_id>/{operation.name}/", view, {"operation": operation}, name=f"{prefix}_{operation.name}")
            for operation in self.operations
        ]
        return own + super().get_urls()

    def visible_row(self, request: HttpRequest, object_id: str) -> Any:
        """Return the row, or answer 404 both when it does not exist and when the person may not see it."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        return row

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        back = page_url(row, "change", row.pk) if row else page_url(self.model, "changelist")
        shared = self.admin_site.each_context(request) | {"opts": self.opts, "original": row, "back": back}
        return TemplateResponse(request, f"console/{template}.html", shared | context)

    def row_page(self, request: HttpRequest, row: Any, form: forms.Form | None, **more: Any) -> HttpResponse:
        context = {
            "title": self.title_of(row) if row else _("Add %(kind)s") % {"kind": self.opts.verbose_name},
            "sections": [section for section in self.sections(request, row, form) if section[1]],
            "notices": list(self.notices(request, row)) if row else [],
            "buttons": [button for button in self._buttons(request, row) if button[1]] if row else [],
            "submit_label": self.submit_label,
        }
        return self.render(request, "row", row, form=form, **context | more)

    def _buttons(self, request: HttpRequest, row: Any) -> Iterator[tuple[Any, str]]:
        yield from self.links(request, row)
        yield _("History"), self._history_url(request, row)
        for operation in self.operations:
            if request.user.has_perm(operation.permission) and operation.applies(row):
                yield operation.label, page_url(row, operation.name, row.pk)
        if self.has_delete_permission(request, row):
            yield _("Delete"), page_url(row, "delete", row.pk)

    def _history_url(self, request: HttpRequest, row: Any) -> str:
        subject = request.user.has_perm("audit.view_entry") and self.history_subject(row)
        return page_url(apps.get_model("audit.Entry"), "changelist", subject=subject) if subject else ""

    def _operate(self, request: HttpRequest, object_id: str, operation: Operation) -> HttpResponse:
        if not request.user.has_perm(operation.permission):
            raise PermissionDenied
        row = self.visible_row(request, object_id)
        if not operation.applies(row):
            messages.error(request, _("That can no longer be done. Nothing was changed."))
        elif request.method != "POST":
            return self.render(request, "confirm", row, title=operation.label, question=operation.consequence)
        else:
            with problems_as_message(request):
                if response := getattr(self, operation.name)(request, row):
                    return response
        return redirect(page_url(row, "change", row.pk))
