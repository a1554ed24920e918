"""Form fields generated from an object's JSON Schema. What a person leaves alone is kept exactly as it was."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold.widgets import UnfoldAdminTextInputWidget

from audit.admin.forms import LongTextField, SelectField, TextField
from reach_base import exact_json
from reach_base.problems import Problem
from registry.admin.fields import field_for
from registry.kinds.base import Document

# Text that may be longer than this gets a box of several lines. A URL may be this long.
LINE_LENGTH = 2000
_SCALARS = {"string", "number", "integer", "boolean"}


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps_text(value)


def types_of(rule: Any) -> set[str]:
    stated = rule.get("type", ()) if isinstance(rule, dict) else ()
    return {stated} if isinstance(stated, str) else set(stated)


def has_lines(rule: Document) -> bool:
    return rule.get("maxLength", 0) > LINE_LENGTH or "PEM" in str(rule.get("description", ""))


class PairsField(LongTextField):
    """A table of plain values, as `name: value` lines."""

    def __init__(self, rule: Document, table: Document, help_text: str, **options: Any) -> None:
        self._table, self._as_text = table, "string" in types_of(rule)
        initial = "\n".join(f"{name}: {text_of(value)}" for name, value in table.items())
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
        if name in self._table and text_of(self._table[name]) == text:
            return self._table[name]
        is_literal = re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?", text)
        return exact_json.loads(text) if is_literal and not self._as_text else text


class EnumField(SelectField):
    def __init__(self, rule: Document, value: Any, **options: Any) -> None:
        self._values = {text_of(each): each for each in rule.get("enum", (True, False))}
        labels = {"true": _("Yes"), "false": _("No")} | rule.get("labels", {})
        choices = [(text, labels.get(text, text)) for text in self._values]
        blank = [] if "default" in rule else [("", _("Choose…") if options["required"] else _("Automatic"))]
        value = rule.get("default") if value is None else value
        super().__init__(choices=[*blank, *choices], initial="" if value is None else text_of(value), **options)

    def clean(self, value: Any) -> Any:
        return self._values.get(super().clean(value))


class SchemaFields:
    """Adds a field to the form for each property. It is named by its path, as problems are."""

    def __init__(self, form: forms.Form, prefix: str, schema: Document, current: Document) -> None:
        self._form, self._current = form, current
        self._paths: dict[str, tuple[str, ...]] = {}
        self._main: list[str] = []
        for path, rule, value, required, main in _properties(schema, current):
            name = ".".join(filter(None, (prefix, *path)))
            form.fields[name], self._paths[name] = _field(path[-1], rule, value, required), path
            self._main += [name] if main else []

    @property
    def every(self) -> list[forms.BoundField]:
        return [self._form[name] for name in self._paths]

    @property
    def main(self) -> list[forms.BoundField]:
        """What is needed, set or wrong. The rest is folded away."""
        return [field for field in self.every if field.name in self._main or field.errors or self._changed(field.name)]

    @property
    def more(self) -> list[forms.BoundField]:
        main = self.main
        return [field for field in self.every if field not in main]

    def values(self) -> Document:
        result = copy.deepcopy(self._current)
        for name, path in self._paths.items():
            if name in self._form.cleaned_data and (self._changed(name) or self._form.fields[name].required):
                _put(result, path, self._form.cleaned_data[name])
        return result

    def _changed(self, name: str) -> bool:
        return self._form.is_bound and name in self._form.changed_data


def show_problems(form: forms.Form, problems: Iterable[Problem]) -> None:
    """Each goes beside the field with the longest name that it starts with, or else above the form."""
    for problem in problems:
        field = problem.field.replace("endpoint_config[0]", "endpoint_config")
        fitting = [name for name in form.fields if re.match(rf"{re.escape(name)}($|[.\[])", field)]
        name = max(fitting, key=len, default="")
        inner = field.removeprefix(name).removeprefix(".")
        if position := re.fullmatch(r"\[(\d+)\]", inner):
            inner = _("Line %d") % (int(position[1]) + 1)
        form.add_error(name or None, f"{inner}: {problem.message}" if inner else capfirst(problem.message))


def _properties(
    schema: Document, current: Document, needed: bool = True
) -> Iterator[tuple[tuple[str, ...], Document, Any, bool, bool]]:
    properties = schema.get("properties", {})
    required = set(schema.get("required", ()) if needed else ())
    last_needed = max((at for at, name in enumerate(properties) if name in required), default=-1)
    for at, (name, rule) in enumerate(properties.items()):
        value = current.get(name)
        if "properties" in rule:
            for path, *rest in _properties(rule, value or {}, name in required):
                yield (name, *path), *rest  # type: ignore[misc]
        else:
            is_set = value not in (None, "", [], {}, rule.get("default"))
            yield (name,), rule, value, name in required, at <= last_needed or is_set


def _field(name: str, rule: Document, value: Any, required: bool) -> forms.Field:
    label = rule.get("title") or capfirst(name.replace("_", " "))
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
    return field_for(rule, value, None, **options)


def _put(holder: Document, path: tuple[str, ...], value: Any) -> None:
    if path[1:]:
        _put(holder.setdefault(path[0], {}), path[1:], value)
        value = holder[path[0]]
    if value in (None, "", [], {}):
        holder.pop(path[0], None)
    else:
        holder[path[0]] = value
