"""Maps a JSON Schema to form fields: a manifest kind's, an adapter's or a tool's.

`field_for` chooses the field for one property, on every page. `SchemaFields` applies it to a whole object.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.db import models
from django.utils.translation import gettext as _
from unfold.widgets import UnfoldAdminIntegerFieldWidget, UnfoldAdminTextInputWidget

from reach_base import exact_json
from reach_base.pages import forms as styled
from reach_base.pages.display import yaml_text
from reach_base.schemas.parts import declared_types
from registry.admin.nested import NestedField, choice_label, has_lines
from registry.manifests.kinds.base import Document, all_names
from registry.manifests.labels import plain_name
from registry.models import Person, Team
from registry.roles import Role

Choices = Iterable[tuple[str, Any]]
# On a kind's own page, text that may be longer than this gets a box of several lines.
LINE_LENGTH = 200
_SCALARS = {"string", "number", "integer", "boolean"}
_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


def named_choices(names: Iterable[str]) -> Choices:
    return [(name, name) for name in sorted(names)]


def person_choices() -> Choices:
    return named_choices(Person.objects.values_list("username", flat=True))


def approver_choices() -> Choices:
    people = Person.objects.filter(groups__name__in=(Role.APPROVER, Role.ADMIN), is_active=True)
    teams = (f"team:{name}" for name in all_names(Team))
    return [*named_choices({person.username for person in people}), *named_choices(teams)]


def implied_choices(rule: Document, column: Any) -> Choices | None:
    """Return the names of a related model, or the values of an enum under the column's labels."""
    if isinstance(column, models.ForeignKey):
        return named_choices(all_names(column.related_model))
    labels = dict(getattr(column, "choices", None) or ())
    return [(value, labels.get(value, value)) for value in rule["enum"]] if "enum" in rule else None


def is_list_of_texts(rule: Document) -> bool:
    return rule.get("type") == "array" and rule.get("items", {}).get("type") == "string"


def types_of(rule: Any) -> set[str]:
    return set(declared_types(rule)) if isinstance(rule, dict) else set()


def has_parts(rule: Document) -> bool:
    """Whether one plain control cannot hold the value."""
    return not ("enum" in rule or is_list_of_texts(rule) or (len(types := types_of(rule)) == 1 and types <= _SCALARS))


class PairsField(styled.LongTextField):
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


class EnumField(styled.SelectField):
    def __init__(self, rule: Document, value: Any, **options: Any) -> None:
        self._values = {exact_json.as_text(each): each for each in rule.get("enum", (True, False))}
        choices = [(text, choice_label(rule, each)) for text, each in self._values.items()]
        if "default" not in rule:
            choices.insert(0, ("", _("Choose…") if options["required"] else rule.get("x-blank", _("Automatic"))))
        value = rule.get("default") if value is None else value
        super().__init__(choices=choices, initial="" if value is None else exact_json.as_text(value), **options)

    def clean(self, value: Any) -> Any:
        return self._values.get(super().clean(value))


class NumbersField(styled.LinesField):
    def __init__(self, numbers: list[Any], help_text: str, **options: Any) -> None:
        help_text = f"{help_text} {_('One a line.')}"
        super().__init__(rows=2, initial="\n".join(map(exact_json.as_text, numbers)), help_text=help_text, **options)

    def clean(self, value: Any) -> list[Any]:
        # What is no number stays text, for the schema to refuse.
        return [exact_json.loads(line) if _LITERAL.fullmatch(line) else line for line in super().clean(value)]


def field_for(
    rule: Document, value: Any, choices: Choices | None = None, *, guided: bool = False, **options: Any
) -> forms.Field:
    """Return the form field for a property whose schema is `rule`.

    The field checks no limits. The schema does, so that a form and a manifest get the same answer.

    A value with parts is YAML on an admin's page, and has controls of its own in a `guided` form. There a boolean is a
    choice rather than a switch, since leaving it out may mean something other than No.
    """
    kind = rule.get("type")
    if rule.get("writeOnly") and not guided:
        return styled.SecretField(**options)
    if choices is not None and kind == "array":
        # What is stored stays on offer, or saving the form would drop it.
        offered = dict(choices)
        stored = named_choices(set(value or ()) - offered.keys())
        return styled.TicksField(choices=[*offered.items(), *stored], initial=value, **options)
    if choices is not None:
        blank = [] if rule.get("default") else [("", _("Choose…") if options["required"] else _("None"))]
        return styled.SelectField(choices=list(dict([*blank, *choices]).items()), initial=value, **options)
    if "enum" in rule or (kind == "boolean" and guided):
        return EnumField(rule, value, **options)
    value = rule.get("default") if value is None else value
    if kind == "boolean":
        options["required"] = False
        return styled.SwitchField(initial=value, **options)
    if kind == "integer":
        return forms.IntegerField(widget=UnfoldAdminIntegerFieldWidget, initial=value, **options)
    if kind == "number":
        return forms.DecimalField(widget=UnfoldAdminTextInputWidget, initial=value, **options)
    if kind == "string":
        is_long = has_lines(rule) if guided else rule.get("maxLength", 0) > LINE_LENGTH
        if is_long or "\n" in (value or ""):
            return styled.LongTextField(initial=value, **options)
        return styled.TextField(initial=value, strip=not guided, **options)
    if is_list_of_texts(rule):
        if guided and "a line" not in options["help_text"]:
            options["help_text"] = f"{options['help_text']} {_('One a line.')}"
        return styled.LinesField(initial="\n".join(value or ()), **options)
    if guided:
        return _field_with_parts(rule, value, **options)
    is_blank = value is None or value == {} == rule.get("default")
    return styled.YamlField(initial="" if is_blank else yaml_text(value), **options)


def _field_with_parts(rule: Document, value: Any, **options: Any) -> forms.Field:
    """Return lines of text where they can hold the value, as those are quicker to type, or else nested controls."""
    entries, items = types_of(rule.get("additionalProperties")), types_of(rule.get("items"))
    if entries and entries <= _SCALARS and "enum" not in rule["additionalProperties"] and _fits_lines(value or {}):
        return PairsField(rule["additionalProperties"], value or {}, **options)
    if items and items <= {"integer", "number"}:
        return NumbersField(value or [], **options)
    return NestedField(rule, value, **options)


def _fits_lines(table: Document) -> bool:
    texts = [*table, *map(exact_json.as_text, table.values())]
    return all(text.isprintable() and text == text.strip() for text in texts) and not any(": " in n for n in table)


class SchemaFields:
    """Adds a field to a form for each property of a schema, named by its path as problems are.

    Whatever the person leaves alone is kept exactly as it was.
    """

    def __init__(
        self, form: forms.Form, prefix: str, schema: Document, current: Document, unfolded: int = 0, leads: bool = False
    ) -> None:
        """With no more than `unfolded` fields, all are shown. With `leads`, the first always is."""
        self._form, self._current = form, current
        self._paths: dict[str, tuple[str, ...]] = {}
        self._main: list[str] = []
        for path, rule, value, required, main in _properties(schema, current, leads=leads):
            name = ".".join(filter(None, (prefix, *path)))
            words = {"label": rule["title"], "help_text": rule.get("description", "")}
            form.fields[name], self._paths[name] = field_for(rule, value, guided=True, required=required, **words), path
            self._main += [name] if main else []
        shown = [name for name, path in self._paths.items() if not schema["properties"][path[0]].get("x-folded")]
        self._main += shown if len(shown) <= unfolded else []

    @property
    def every(self) -> list[forms.BoundField]:
        return [self._form[name] for name in self._paths]

    @property
    def main(self) -> list[forms.BoundField]:
        """The fields that are required, set or wrong. The others are folded away."""
        return [field for field in self.every if field.name in self._main or field.errors or self._changed(field.name)]

    @property
    def more(self) -> list[forms.BoundField]:
        main = self.main
        return [field for field in self.every if field not in main]

    @property
    def needs_attention(self) -> bool:
        return any(field.errors or self._changed(field.name) for field in self.every)

    def values(self, onto: Document | None = None) -> Document:
        """Return the current values, or `onto`, with the form's changes."""
        result = copy.deepcopy(self._current if onto is None else onto)
        for name, path in self._paths.items():
            field = self._form.fields[name]
            if name in self._form.cleaned_data and (self._changed(name) or field.required):
                # An empty group can be a setting in itself, such as a health check with nothing to say.
                _put(result, path, self._form.cleaned_data[name], keeps_empty=isinstance(field, NestedField))
        return result

    def _changed(self, name: str) -> bool:
        return self._form.is_bound and name in self._form.changed_data


def _properties(
    schema: Document, current: Document, needed: bool = True, leads: bool = False
) -> Iterator[tuple[tuple[str, ...], Document, Any, bool, bool]]:
    """Yield each property's path, schema and value, whether it is required, and whether it is shown unfolded."""
    properties = schema.get("properties", {})
    required = set(schema.get("required", ()) if needed else ())
    last_needed = max((at for at, name in enumerate(properties) if name in required), default=0 if leads else -1)
    for at, (name, rule) in enumerate(properties.items()):
        value = current.get(name)
        rule = {"title": plain_name(name)} | rule
        if not needed and name in schema.get("required", ()):
            rule["x-blank"] = _("None")  # Leaving it out switches the whole group off.
        if "properties" in rule and not rule.get("x-whole"):
            for path, inner, *rest in _properties(rule, value or {}, name in required):
                yield (name, *path), inner | {"title": f"{rule['title']}: {inner['title']}"}, *rest  # type: ignore[misc]
        else:
            is_set = value not in (None, "", [], {}, rule.get("default"))
            yield (name,), rule, value, name in required, at <= last_needed or is_set


def _put(holder: Document, path: tuple[str, ...], value: Any, keeps_empty: bool) -> None:
    """Set a nested value, or remove it if it is empty, along with the groups that this empties."""
    if path[1:]:
        _put(holder.setdefault(path[0], {}), path[1:], value, keeps_empty)
        value, keeps_empty = holder[path[0]], False
    if value is None or (value in ("", [], {}) and not keeps_empty):
        holder.pop(path[0], None)
    else:
        holder[path[0]] = value
