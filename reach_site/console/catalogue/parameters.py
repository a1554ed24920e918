"""An input schema as the rows of a table that needs no knowledge of JSON Schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.schemas.parts import referred

# A schema may refer to itself.
MAX_DEPTH = 3

_TYPES = {
    "string": _("text"),
    "integer": _("whole number"),
    "number": _("number"),
    "boolean": _("yes or no"),
    "object": _("group of fields"),
    "array": _("list"),
    "null": _("nothing"),
}
_LIMITS = {
    "default": _("Default: %s"),
    "const": _("Always: %s"),
    "format": _("Format: %s"),
    "minimum": _("At least %s"),
    "exclusiveMinimum": _("More than %s"),
    "maximum": _("At most %s"),
    "exclusiveMaximum": _("Less than %s"),
    "maxLength": _("Up to %s characters"),
    "maxItems": _("Up to %s items"),
}

Part = dict[str, Any]


@dataclass(frozen=True)
class Parameter:
    # Such as `lines[].sku`.
    path: str
    type: str
    required: bool
    description: str
    limits: list[str]


def parameters(schema: Part) -> Iterator[Parameter]:
    return _fields(schema, _resolved(schema, schema), "", MAX_DEPTH)


def _fields(root: Part, holder: Part, prefix: str, depth: int) -> Iterator[Parameter]:
    for name, given in holder.get("properties", {}).items() if depth else ():
        part = _resolved(root, given)
        item = _resolved(root, part.get("items"))
        kind = _type(root, part)
        if inner := _type(root, item):
            kind = gettext("list, each %(type)s") % {"type": inner}
        required = name in holder.get("required", ())
        limits = [*_limits(part), *_limits(item)]
        yield Parameter(prefix + name, kind or gettext("any"), required, part.get("description", ""), limits)
        yield from _fields(root, item or part, f"{prefix}{name}{'[]' if item else ''}.", depth - 1)


def _resolved(root: Part, given: Any) -> Part:
    """With its reference written in place, and its one alternative if the only other is null."""
    part = given if isinstance(given, dict) else {}
    if len(choices := [one for one in _alternatives(part) if one.get("type") != "null"]) == 1:
        part = choices[0] | {name: value for name, value in part.items() if name not in ("anyOf", "oneOf")}
    target = referred(root, part["$ref"]) if "$ref" in part else None
    return target | part if isinstance(target, dict) else part


def _alternatives(part: Part) -> list[Part]:
    return [one for one in (*part.get("anyOf", ()), *part.get("oneOf", ())) if isinstance(one, dict)]


def _type(root: Part, part: Part) -> str:
    names: list[str] = []
    for one in (part, *(_resolved(root, each) for each in _alternatives(part))):
        given = one.get("type", [])
        names += [given] if isinstance(given, str) else given
    return " / ".join(str(_TYPES[name]) for name in dict.fromkeys(names))


def _limits(part: Part) -> Iterator[str]:
    if "enum" in part:
        yield gettext("One of: %s") % ", ".join(map(_text, part["enum"]))
    yield from (wording % _text(part[name]) for name, wording in _LIMITS.items() if name in part)


def _text(value: Any) -> str:
    return value if value and isinstance(value, str) else exact_json.dumps_text(value)
