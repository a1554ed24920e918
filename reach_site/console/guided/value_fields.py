"""The form field for one property of a schema. What has no plainer shape is written as YAML."""

import re
from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.translation import gettext as _
from unfold.widgets import UnfoldAdminTextInputWidget

from audit.admin.forms import LinesField, LongTextField, SelectField, TextField, YamlField
from reach_base import exact_json
from registry.admin.adapter_help import settings_of
from registry.admin.fields import field_for
from registry.kinds.base import Document

# Text that may be longer than this gets a box of several lines. A URL may be this long.
LINE_LENGTH = 2000
_SCALARS = {"string", "number", "integer", "boolean"}
_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


def types_of(rule: Any) -> set[str]:
    stated = rule.get("type", ()) if isinstance(rule, dict) else ()
    return {stated} if isinstance(stated, str) else set(stated)


def has_lines(rule: Document) -> bool:
    return rule.get("maxLength", 0) > LINE_LENGTH or "PEM" in str(rule.get("description", ""))


class PairsField(LongTextField):
    """A table of plain values, as `name: value` lines."""

    def __init__(self, rule: Document, table: Document, help_text: str, **options: Any) -> None:
        self._table, self._as_text = table, "string" in types_of(rule)
        initial = "\n".join(f"{name}: {exact_json.as_text(value)}" for name, value in table.items())
        help_text = f"{help_text} {_('One a line, as name: value.')}"
        super().__init__(rows=2, style="reach-code-input", initial=initial, help_text=help_text, **options)

    def clean(self, value: Any) -> Document:
        table: Document = {}
        for number, line in enumerate(super().clean(value).split("\n"), 1):
            name, colon, text = (part.strip() for part in line.partition(": " if ": " in line else ":"))
            if line.strip() and (not name or not colon or name in table):
                raise forms.ValidationError(_("Line %d needs a name of its own, a colon and a value.") % number)
            if name:
                table[name] = self._value(name, text)
        return table

    def _value(self, name: str, text: str) -> Any:
        if name in self._table and exact_json.as_text(self._table[name]) == text:
            return self._table[name]
        return exact_json.loads(text) if _LITERAL.fullmatch(text) and not self._as_text else text


class EnumField(SelectField):
    def __init__(self, rule: Document, value: Any, **options: Any) -> None:
        self._values = {exact_json.as_text(each): each for each in rule.get("enum", (True, False))}
        labels = {"true": _("Yes"), "false": _("No")} | rule.get("labels", {})
        choices = [(text, labels.get(text, text)) for text in self._values]
        blank = (
            []
            if "default" in rule
            else [("", _("Choose…") if options["required"] else rule.get("blank", _("Automatic")))]
        )
        value = rule.get("default") if value is None else value
        super().__init__(
            choices=[*blank, *choices], initial="" if value is None else exact_json.as_text(value), **options
        )

    def clean(self, value: Any) -> Any:
        return self._values.get(super().clean(value))


class NumbersField(LinesField):
    def __init__(self, numbers: list[Any], help_text: str, **options: Any) -> None:
        help_text = f"{help_text} {_('One a line.')}"
        super().__init__(rows=2, initial="\n".join(map(exact_json.as_text, numbers)), help_text=help_text, **options)

    def clean(self, value: Any) -> list[Any]:
        # What is no number stays text, for the schema to refuse.
        return [exact_json.loads(line) if _LITERAL.fullmatch(line) else line for line in super().clean(value)]


def value_field(rule: Document, value: Any, label: str, required: bool) -> forms.Field:
    options: dict[str, Any] = {"label": label, "help_text": rule.get("description", ""), "required": required}
    types, values = types_of(rule), rule.get("additionalProperties")
    if "enum" in rule or types == {"boolean"}:
        return EnumField(rule, value, **options)
    value = rule.get("default") if value is None else value
    if types == {"string"}:
        if has_lines(rule) or "\n" in (value or ""):
            return LongTextField(initial=value, **options)
        return TextField(initial=value, strip=False, **options)
    if types == {"number"}:
        return forms.DecimalField(widget=UnfoldAdminTextInputWidget, initial=value, **options)
    if isinstance(values, dict) and types_of(values) and types_of(values) <= _SCALARS:
        return PairsField(values, value or {}, **options)
    if types == {"array"} and (items := types_of(rule.get("items"))) and items <= {"integer", "number"}:
        return NumbersField(value or [], **options)
    field = field_for(rule, value, None, **options)
    if isinstance(field, YamlField):
        field.help_text = _yaml_help(rule)
    elif isinstance(field, LinesField) and "a line" not in options["help_text"]:
        field.help_text = f"{field.help_text} {_('One a line.')}"
    return field


def _yaml_help(rule: Document) -> str:
    is_list = types_of(rule) == {"array"}
    shape = _("A list, in YAML or JSON.") if is_list else _("In YAML or JSON.")
    entry = rule.get("items" if is_list else "additionalProperties")
    settings = list(settings_of(entry)) if isinstance(entry, dict) else []
    if settings and is_list:
        shape = _("In YAML or JSON, such as one “- {name: value}” a line.")
    context = {"introduction": f"{rule.get('description', '')} {shape}"}
    return render_to_string(
        "console/adapter_help.html", context | {"groups": [(_("an entry"), settings)] * bool(settings)}
    )
