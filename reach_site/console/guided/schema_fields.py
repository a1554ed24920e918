"""Form fields generated from an object's JSON Schema. What a person leaves alone is kept exactly as it was."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from reach_base.problems import Problem
from reach_site.console.guided.value_fields import value_field
from registry.kinds.base import Document


class SchemaFields:
    """Adds a field to the form for each property. It is named by its path, as problems are."""

    def __init__(
        self, form: forms.Form, prefix: str, schema: Document, current: Document, unfolded: int = 0, leads: bool = False
    ) -> None:
        """With no more than `unfolded` fields, all are shown. With `leads`, the first always is."""
        self._form, self._current = form, current
        self._paths: dict[str, tuple[str, ...]] = {}
        self._main: list[str] = []
        for path, rule, value, required, main in _properties(schema, current, leads=leads):
            name = ".".join(filter(None, (prefix, *path)))
            form.fields[name], self._paths[name] = value_field(rule, value, rule["title"], required), path
            self._main += [name] if main else []
        if len(self._paths) <= unfolded:
            self._main = list(self._paths)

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
    schema: Document, current: Document, needed: bool = True, leads: bool = False
) -> Iterator[tuple[tuple[str, ...], Document, Any, bool, bool]]:
    properties = schema.get("properties", {})
    required = set(schema.get("required", ()) if needed else ())
    last_needed = max((at for at, name in enumerate(properties) if name in required), default=0 if leads else -1)
    for at, (name, rule) in enumerate(properties.items()):
        value = current.get(name)
        rule = {"title": capfirst(name.replace("_", " "))} | rule
        if not needed and name in schema.get("required", ()):
            rule["blank"] = _("None")  # Leaving it out switches the whole group off.
        if "properties" in rule:
            for path, inner, *rest in _properties(rule, value or {}, name in required):
                yield (name, *path), inner | {"title": f"{rule['title']}: {inner['title']}"}, *rest  # type: ignore[misc]
        else:
            is_set = value not in (None, "", [], {}, rule.get("default"))
            yield (name,), rule, value, name in required, at <= last_needed or is_set


def _put(holder: Document, path: tuple[str, ...], value: Any) -> None:
    if path[1:]:
        _put(holder.setdefault(path[0], {}), path[1:], value)
        value = holder[path[0]]
    if value in (None, "", [], {}):
        holder.pop(path[0], None)
    else:
        holder[path[0]] = value
