"""Form fields in the console's style, inputs for secrets, and placing validation problems beside their fields."""

import base64
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold import widgets

from reach_base import exact_yaml
from reach_base.encryption import DecryptionFailed
from reach_base.problems import InvalidInput, Problem
from reach_base.store.keyring import keyring

# A form that was left open overnight can still be sent.
KEPT_SECONDS = 24 * 3600
# The value of a field whose kept secret is too old or cannot be decrypted.
EXPIRED = object()


class _Typed(str):
    """A secret that was submitted, as opposed to an initial value, which a link can supply and is never kept."""


class _SecretWidget(forms.Widget):
    """An input for a secret, which survives a form's errors without being echoed or stored.

    When the form comes back, the box is empty and a ticked checkbox beside it carries what was typed, encrypted.
    """

    def format_value(self, value: Any) -> None:
        return None

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        if typed := data.get(name):
            return _Typed(typed)
        return _decrypt(kept, name) if (kept := data.get(f"{name}-kept")) else typed

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        if not isinstance(value, _Typed):
            return super().render(name, None, attrs, renderer)
        return format_html(
            '{}<label class="reach-kept"><input type="checkbox" name="{}-kept" value="{}" checked>{}</label>',
            super().render(name, None, (attrs or {}) | {"required": False}, renderer),
            name,
            _encrypt(value, name),
            _("Use what I entered before, unless I type something new"),
        )


class SecretInput(_SecretWidget, forms.PasswordInput):
    """For a secret of one line."""


class SecretTextarea(_SecretWidget, forms.Textarea):
    """For a secret of several lines."""


def _encrypt(secret: str, name: str) -> str:
    plain = f"{int(time.time())}:{secret}".encode()
    return base64.urlsafe_b64encode(keyring.encrypt(plain, f"typed secret:{name}")).decode()


def _decrypt(kept: str, name: str) -> object:
    try:
        plain = keyring.decrypt(base64.urlsafe_b64decode(kept), f"typed secret:{name}")
    except (ValueError, DecryptionFailed):
        return EXPIRED
    kept_at, _, secret = plain.decode().partition(":")
    return _Typed(secret) if time.time() - int(kept_at) < KEPT_SECONDS else EXPIRED


def add_problems(form: forms.Form, problems: Iterable[Problem]) -> None:
    """Show each problem beside its field (`config.base_url` beside `config`), or else above the form."""
    for problem in problems:
        name = re.split(r"[.\[]", problem.field)[0]
        if name not in form.fields:
            form.add_error(None, capfirst(str(problem)))
        else:
            inner = problem.field.removeprefix(name).removeprefix(".")
            form.add_error(name, f"{inner}: {problem.message}" if inner else capfirst(problem.message))


@contextmanager
def problems_on(form: forms.Form, show: Callable[[forms.Form, Any], None] = add_problems) -> Iterator[None]:
    """Catch `InvalidInput`, and show its problems on the form."""
    try:
        yield
    except InvalidInput as error:
        show(form, error.problems)


@contextmanager
def problems_as_message(request: HttpRequest) -> Iterator[None]:
    """Catch `InvalidInput`, and show it as an error message on the next page."""
    try:
        yield
    except InvalidInput as error:
        messages.error(request, str(error))


class TextField(forms.CharField):
    widget = widgets.UnfoldAdminTextInputWidget


class LongTextField(forms.CharField):
    def __init__(self, *, rows: int = 3, style: str = "", **options: Any) -> None:
        # Django's textarea, because unfold's loses a leading line break.
        attributes = {"rows": rows, "class": " ".join([*widgets.TEXTAREA_CLASSES, style])}
        widget = forms.Textarea(attributes | {"spellcheck": "false" if style else "true"})
        super().__init__(strip=False, widget=widget, **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class LinesField(LongTextField):
    """A list of texts, one a line."""

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).split("\n") if line.strip()]


class YamlField(LongTextField):
    """Any value, as YAML or JSON. Blank is None."""

    def __init__(self, *, initial: str = "", **options: Any) -> None:
        rows = min(max(initial.count("\n") + 2, 5), 30)
        super().__init__(rows=rows, style="reach-code-input", initial=initial, **options)

    def clean(self, value: Any) -> Any:
        try:
            documents = exact_yaml.load_all(super().clean(value).encode())
        except InvalidInput as error:
            raise forms.ValidationError(capfirst(str(error))) from None
        if len(documents) > 1:
            raise forms.ValidationError(_("Give one YAML document, without '---' lines."))
        return documents[0] if documents else None


class SecretField(forms.CharField):
    """A secret that is never shown again, yet is kept when the form has an error. `rows` gives it several lines."""

    def __init__(self, *, rows: int = 1, **options: Any) -> None:
        box = {"rows": rows, "class": " ".join([*widgets.TEXTAREA_CLASSES, "reach-code-input"]), "spellcheck": "false"}
        line = {"class": " ".join(widgets.INPUT_CLASSES), "autocomplete": "new-password"}
        widget = SecretInput(line) if rows == 1 else SecretTextarea(box | {"autocomplete": "off"})
        super().__init__(strip=False, widget=widget, **options)

    def to_python(self, value: Any) -> str:
        if value is EXPIRED:
            raise forms.ValidationError(_("What you typed here earlier has expired. Enter it again."))
        return (super().to_python(value) or "").replace("\r\n", "\n")


class SelectField(forms.ChoiceField):
    widget = widgets.UnfoldAdminSelectWidget


class TicksField(forms.MultipleChoiceField):
    widget = widgets.UnfoldAdminCheckboxSelectMultipleWidget


class SwitchField(forms.BooleanField):
    widget = widgets.UnfoldBooleanSwitchWidget
