"""Form fields in the console's style, and the way a refusal finds its field."""

import re
from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold import widgets

from audit.admin.secret_widgets import EXPIRED, SecretInput, SecretTextarea
from reach_base import exact_yaml
from reach_base.problems import InvalidInput, Problem


def add_problems(form: forms.Form, problems: Iterable[Problem]) -> None:
    """`config.base_url` goes beside the field `config`, and what has no field goes above the form."""
    for problem in problems:
        name = re.split(r"[.\[]", problem.field)[0]
        if name not in form.fields:
            form.add_error(None, capfirst(str(problem)))
        else:
            inner = problem.field.removeprefix(name).removeprefix(".")
            form.add_error(name, f"{inner}: {problem.message}" if inner else capfirst(problem.message))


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
    """Never shown again, yet not lost when the form comes back with an error. `rows` gives it several lines."""

    def __init__(self, *, rows: int = 1, **options: Any) -> None:
        box = {"rows": rows, "class": " ".join([*widgets.TEXTAREA_CLASSES, "reach-code-input"]), "spellcheck": "false"}
        widget = SecretInput({"class": " ".join(widgets.INPUT_CLASSES)}) if rows == 1 else SecretTextarea(box)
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
