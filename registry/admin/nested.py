"""A form field for a value with parts: lists, groups of fields and tables, to any depth.

The value travels as JSON in one hidden box, so what nobody touches comes back exactly as it was. `nested.js` draws
the controls from an outline of the schema, as they are needed, since a schema may refer to itself.
"""

from contextlib import suppress
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.schemas.parts import declared_types, referred
from registry.manifests.kinds.base import Document

# Text that may be longer than this gets a box of several lines. A URL may be this long.
URL_LENGTH = 2000
_ALL_KINDS = ["string", "number", "boolean", "array", "object", "null"]
_IMPLIED_KINDS = {"properties": "object", "items": "array"}


def has_lines(rule: Document) -> bool:
    return rule.get("maxLength", 0) > URL_LENGTH or "PEM" in str(rule.get("description", ""))


def choice_label(rule: Document, value: Any) -> str:
    text = exact_json.as_text(value)
    words = {"true": _("Yes"), "false": _("No"), "null": _("Nothing")} if not isinstance(value, str) else {}
    return str((words | rule.get("x-labels", {})).get(text, text))


class Outline:
    """A schema as a list of shapes that refer to each other by position. The first is the whole value's.

    It only offers controls, generously. The schema itself decides afterwards whether the value is allowed.
    """

    def __init__(self, rule: Any, root: Document | None = None) -> None:
        self._root = root or rule
        self._wanted: list[list[Any]] = []
        self._positions: dict[tuple[int, ...], int] = {}
        self._position([rule])
        # Describing one shape may add others to the end.
        self.shapes = [self._shape(rules) for rules in self._wanted]

    def __str__(self) -> str:
        return exact_json.dumps_text(self.shapes)

    def _position(self, rules: list[Any]) -> int:
        distinct = {id(rule): rule for rule in rules if isinstance(rule, dict) and rule}
        key = tuple(sorted(distinct))
        if key not in self._positions:
            self._positions[key] = len(self._wanted)
            self._wanted.append(list(distinct.values()))
        return self._positions[key]

    def _parts(self, rules: list[Any], alternatives: bool = False) -> list[Document]:
        """Return the schemas with all that they include or refer to, and optionally with their alternatives."""
        found: dict[int, Document] = {}
        pending = list(rules)
        for rule in pending:
            if isinstance(rule, dict) and id(rule) not in found:
                found[id(rule)] = rule
                pending += rule.get("allOf", ())
                # An unsaved edit may have removed what a reference points to, which the schema's check reports.
                with suppress(LookupError):
                    pending.append(referred(self._root, rule["$ref"]))
                pending += [*_forms(rule), rule.get("then"), rule.get("else")] if alternatives else []
        return list(found.values())

    def _shape(self, rules: list[Any]) -> Document:
        parts = self._parts(rules, alternatives=True)
        stated = [name for part in parts for name in declared_types(part)]
        stated = stated or [kind for keyword, kind in _IMPLIED_KINDS.items() if any(keyword in each for each in parts)]
        kinds = list(dict.fromkeys("number" if name == "integer" else name for name in stated)) or _ALL_KINDS
        shape: Document = {"kinds": kinds, "lines": any(map(has_lines, parts))}
        if choices := self._choices(rules, parts) or ([True, False] if kinds == ["boolean"] else []):
            shape["choices"] = [[exact_json.dumps_text(each), choice_label(parts[0], each)] for each in choices]
        # A stored value of a kind that the schema does not expect is shown all the same.
        shape["item"] = self._position([part.get("items") for part in parts])
        shape["other"] = self._position([part.get("additionalProperties") for part in parts])
        return shape | self._group(rules, parts)

    def _choices(self, rules: list[Any], parts: list[Document]) -> list[Any]:
        """Return the only values that are allowed, or none if some alternative allows any."""
        if not any(map(_fixed_values, self._parts(rules))):
            forms = [form for part in self._parts(rules) for form in _forms(part) if form != {"type": "null"}]
            if not all(any(map(_fixed_values, self._parts([form], alternatives=True))) for form in forms):
                return []
        values = {exact_json.canonical(value): value for part in parts for value in _fixed_values(part)}
        return [] if any(isinstance(value, dict | list) for value in values.values()) else list(values.values())

    def _group(self, rules: list[Any], parts: list[Document]) -> Document:
        """Describe an object's fields, and the field that selects among its alternatives if there is one."""
        always = self._parts(rules)
        properties, required = _properties(parts), {name for part in always for name in part.get("required", ())}
        group: Document = {"open": any(part.get("additionalProperties") for part in parts) or not properties}
        forms = [(form, _properties(self._parts([form]))) for part in always for form in _forms(part)]
        # Where one field says which form is meant, only that form's fields are offered.
        for name in properties if forms else ():
            tags = [[tag for part in self._parts(own.get(name, [])) for tag in _fixed_values(part)] for _, own in forms]
            if all(tags):
                group["by"] = name
                group["forms"] = [
                    [list(map(exact_json.dumps_text, each)), self._position([form])]
                    for each, (form, _own) in zip(tags, forms, strict=True)
                ]
                properties, required = {name: properties[name]} | _properties(always), {name, *required}
                break
        return group | {"fields": [self._field(name, own, name in required) for name, own in properties.items()]}

    def _field(self, name: str, rules: list[Any], required: bool) -> Document:
        said = {key: value for part in reversed(self._parts(rules)) for key, value in part.items()}
        return {
            "name": name,
            "label": str(said.get("title") or name),
            "help": str(said.get("description", "")),
            "required": required,
            "hidden": bool(said.get("x-hidden")),
            "shape": self._position(rules),
        }


def _forms(rule: Document) -> list[Any]:
    return [*rule.get("anyOf", ()), *rule.get("oneOf", ())]


def _fixed_values(rule: Document) -> list[Any]:
    return [rule["const"]] if "const" in rule else rule.get("enum", [])


def _properties(parts: list[Document]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for name, rule in part.get("properties", {}).items():
            found.setdefault(name, []).append(rule)
    return found


class _NestedWidget(forms.Textarea):
    def id_for_label(self, id_: str) -> str:
        return ""


class NestedField(forms.CharField):
    """A value with parts, or None if blank. `root` is the schema that references point into.

    A group whose schema has `x-always-set` cannot be cleared.
    """

    def __init__(self, rule: Document, value: Any = None, root: Document | None = None, **options: Any) -> None:
        self._outline = Outline(rule, root)
        widget = _NestedWidget({"hidden": True, "data-outline": str(self._outline), "data-label": options["label"]})
        widget.attrs["data-always-set"] = bool(rule.get("x-always-set"))
        super().__init__(widget=widget, initial="" if value is None else exact_json.dumps_text(value), **options)

    @property
    def labels(self) -> dict[str, str]:
        return {field["name"]: field["label"] for shape in self._outline.shapes for field in shape["fields"]}

    def clean(self, value: Any) -> Any:
        try:
            return exact_json.loads_strict(text) if (text := super().clean(value)) else None
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None
