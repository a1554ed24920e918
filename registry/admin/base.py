"""What the registry's pages share: who is asking, and edits that cannot undo someone else's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from django import forms
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.pages.base import ConsoleAdmin
from reach_base.problems import invalid
from registry.access.author import Author
from registry.models import Person
from registry.roles import is_admin, sees_everything
from registry.version import changing_registry


def person_of(request: HttpRequest) -> Person:
    """The admin site lets no anonymous request through."""
    return cast(Person, request.user)


def author_of(request: HttpRequest) -> Author:
    return Author.of(person_of(request))


def access_check_link(request: HttpRequest, label: Any, **chosen: str) -> list[tuple[Any, str]]:
    return [(label, f"{reverse('access-check')}?{urlencode(chosen)}")] if sees_everything(request.user) else []


class EditableAdmin(ConsoleAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_admin(request.user)

    def state_of(self, row: Any) -> Any:
        """Everything that the person editing the row relies on."""
        raise NotImplementedError

    def seen_field(self, row: Any) -> dict[str, forms.Field]:
        """Remembers, in the form, the state that it was opened on."""
        return {"seen": forms.CharField(widget=forms.HiddenInput, required=False, initial=row and self._digest(row))}

    @contextmanager
    def editing(self, request: HttpRequest, form: forms.Form, row: Any) -> Iterator[None]:
        """Holds the registry's lock, having checked that the row is as the form showed it."""
        with changing_registry():
            if row:
                current = self.get_object(request, str(row.pk))
                if current is None or {self._digest(row), self._digest(current)} != {form.cleaned_data["seen"]}:
                    message = _(
                        "This was changed by someone else after you opened it, so nothing was saved. "
                        "Copy what you need from below, open it again and repeat your edit."
                    )
                    raise invalid(message)
            yield

    def _digest(self, row: Any) -> str:
        return exact_json.digest(self.state_of(row)).hex()
