"""Form fields generated from an object's JSON Schema. What a person leaves alone is kept exactly as it was."""

import copy
from collections.abc import Iterator
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from registry.admin.fields import field_for
from registry.admin.nested import NestedField
from registry.manifests.kinds.base import Document
from registry.manifests.labels import plain_name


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
        """What is needed, set or wrong. The rest is folded away."""
        return [field for field in self.every if field.name in self._main or field.errors or self._changed(field.name)]

    @property
    def more(self) -> list[forms.BoundField]:
        main = self.main
        return [field for field in self.every if field not in main]

    @property
    def needs_attention(self) -> bool:
        return any(field.errors or self._changed(field.name) for field in self.every)

    def values(self, onto: Document | None = None) -> Document:
        """The current values, or `onto`, with the form's changes."""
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
    if path[1:]:
        _put(holder.setdefault(path[0], {}), path[1:], value, keeps_empty)
        value, keeps_empty = holder[path[0]], False
    if value is None or (value in ("", [], {}) and not keeps_empty):
        holder.pop(path[0], None)
    else:
        holder[path[0]] = value
