"""Shows an entry, or the difference between two, as labelled values for people who do not read YAML.

Nothing is shortened or left out, since a reviewer decides by it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from django.template.loader import render_to_string
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.problems import field_path, printable
from reach_base.schemas.parts import ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS, Path
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.adapters.proxies import credential_schemas
from registry.admin.nested import choice_label
from registry.lifecycle.stages import STAGE_OF_STATE
from registry.manifests.kinds.base import Document, Kind
from registry.manifests.kinds.capabilities import route_configs
from registry.manifests.labels import KEYWORDS, TYPES, plain_name, route_schema, titled_fields
from registry.models import Service
from registry.proposals.entries import open_proposals

# The keys under which an entry holds a JSON Schema: a tool's own, and those of an MCP server's definition.
_SCHEMAS = {
    *(("input_schema",), ("output_schema",)),
    *(("definition", "inputSchema"), ("definition", "outputSchema")),
}
# Text that would pass for another value, or whose ends could not be seen, is put in quotes.
_AMBIGUOUS = re.compile(r"|-?\d[\d.eE+-]*|Yes|No|Nothing|None|not set|[\s“•].*|.*\s", re.DOTALL)


class Place(NamedTuple):
    """Where a value is in an entry: its path, and the labels that lead to it."""

    path: Path = ()
    labels: tuple[Any, ...] = ()

    def inside(self, *steps: str | int, label: Any = None) -> "Place":
        return Place((*self.path, *steps), self.labels if label is None else (*self.labels, label))


@dataclass(frozen=True)
class Value:
    place: Place
    stored: Any
    text: str


class Difference(NamedTuple):
    # As a manifest would name it.
    field: str
    label: str
    # None where it is not set.
    old: str | None
    new: str | None


class Labeller:
    """Labels the values of a kind's entries. Reuse one for many entries, as it looks up adapters only once."""

    def __init__(self, kind: Kind[Any]) -> None:
        self.kind, self._rules = kind, titled_fields(kind)
        if "state" in self._rules:
            self._rules["state"]["x-labels"] = {state: stage.label for state, stage in STAGE_OF_STATE.items()}

    def title(self, name: str) -> str:
        return str(self._rules[name]["title"]) if name in self._rules else plain_name(name)

    def lines(self, document: Document, name: str) -> list[tuple[str, str]]:
        """Return the label and text of each value inside one field."""
        values = self._field(document, name) if document.get(name) not in (None, []) else ()
        return [
            (_joined(each.place.labels[each.place.labels[0] == self.title(name) :]), each.text)
            for each in values
            if each.place.path != ("input_schema", "type")
        ]

    def differences(self, before: Document, after: Document) -> list[Difference]:
        """Return each value that differs between two entries."""
        found = []
        for name in dict.fromkeys([*self._rules, *before, *after]):
            if name == "name" or exact_json.same(before.get(name), after.get(name)):
                continue
            old, new = (
                {each.place.path: each for each in self._field(side, name)} if side.get(name, "") != "" else {}
                for side in (before, after)
            )
            # An empty list or group that has been filled is told by what it now holds.
            filled = {path[:length] for path in old | new for length in range(len(path))}
            for path, each in (new | old).items():
                was, now = old.get(path), new.get(path)
                is_same = was and now and exact_json.same(was.stored, now.stored)
                if not (is_same or (path in filled and each.stored in ([], {}))):
                    texts = (side.text if side else None for side in (was, now))
                    found.append(Difference(field_path(path), _joined(each.place.labels), *texts))
        return found

    def _field(self, document: Document, name: str) -> Iterator[Value]:
        place = Place().inside(name, label=self.title(name))
        if name == "endpoint_config":
            for at, (_field, route) in enumerate(route_configs(document)):
                adapter = self._adapter(route["service"])
                rules = route_schema(adapter)["properties"] if adapter else {}
                rule = {"properties": {"service": {"title": _("Service")}} | rules}
                yield from _values(route, rule, Place((name, at), (_("Route %d") % (at + 1),)) if at else place)
        elif name == "config" and self.kind.section == "services":
            yield from _values(document[name], adapter_class(document["adapter"]).service_schema, place)
        elif name == "config" and "service" in document and (adapter := self._adapter(document["service"])):
            yield from _values(document[name], credential_schemas(adapter).get(document["type"], {}), place)
        else:
            yield from _values(document[name], self._rules.get(name, {}), place)

    def _adapter(self, service: str) -> type[Adapter] | None:
        return adapter_class(self._adapters[service]) if service in self._adapters else None

    @cached_property
    def _adapters(self) -> dict[str, str]:
        proposed = open_proposals().filter(section="services").values_list("name", "document")
        live = dict(Service.objects.values_list("name", "adapter"))
        return {name: entry["adapter"] for name, entry in proposed if entry} | live


def _values(value: Any, rule: Any, place: Place) -> Iterator[Value]:
    """Yield the plain values inside `value`, labelled by its schema `rule`."""
    forms = (rule, *rule.get("anyOf", ())) if isinstance(rule, dict) else ()
    parts = [part for part in forms if isinstance(part, dict)]
    if place.path[-2:] in _SCHEMAS:
        yield from _schema_values(value, place)
    elif isinstance(value, dict) and value:
        known = {name: each for part in parts for name, each in part.get("properties", {}).items()}
        other: Any = next((part["additionalProperties"] for part in parts if "additionalProperties" in part), {})
        for name, inner in value.items():
            label = known[name].get("title") or plain_name(name) if name in known else _own_name(name)
            yield from _values(inner, known.get(name, other), place.inside(name, label=label))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        inner = next((part["items"] for part in parts if "items" in part), {})
        for at, item in enumerate(value):
            yield from _values(item, inner, place.inside(at, label=_("Item %d") % (at + 1)))
    else:
        yield Value(place, value, _text(value, parts[0] if parts else {}))


def _schema_values(schema: Any, place: Place) -> Iterator[Value]:
    """Yield the values inside a tool's own JSON Schema, with each parameter's under its name."""
    if not (schema and isinstance(schema, dict)):
        yield Value(place, schema, _("Any value") if schema == {} else _text(schema, {}))
        return
    for keyword, value in schema.items():
        title = KEYWORDS.get(keyword) or plain_name(keyword)
        if keyword == "required" and isinstance(value, list):
            for name in map(str, value):
                named = place.inside(keyword, name, label=_own_name(name))
                yield Value(named.inside(label=_("Required")), True, _("Yes"))
        elif keyword in SCHEMA_MAPS and isinstance(value, dict):
            holder = place.inside(keyword, label=None if keyword == "properties" else title)
            for name, inner in value.items():
                yield from _schema_values(inner, holder.inside(name, label=_own_name(name)))
        elif keyword in SCHEMA_LISTS and isinstance(value, list):
            for at, inner in enumerate(value):
                yield from _schema_values(inner, place.inside(keyword, at, label=f"{title} {at + 1}"))
        elif keyword == "$ref" and isinstance(value, str) and value.startswith("#/$defs/"):
            yield Value(place.inside(keyword, label=title), value, _text(value.removeprefix("#/$defs/"), {}))
        elif keyword in ONE_SCHEMA:
            yield from _schema_values(value, place.inside(keyword, label=title))
        else:
            rule = {"x-labels": TYPES} if keyword == "type" else {}
            yield from _values(value, rule, place.inside(keyword, label=title))


def _own_name(name: str) -> str:
    """Show a name that someone chose as code, so that it cannot be mistaken for a label."""
    return format_html("<code>{}</code>", printable(name, len(name)))


def _joined(labels: tuple[Any, ...]) -> str:
    return format_html_join(" › ", "{}", ((label,) for label in labels))


def _text(value: Any, rule: Document) -> str:
    if value in ([], {}):
        return _("None")
    if isinstance(value, list):
        return "\n".join("• " + _text(item, rule).replace("\n", "\n  ") for item in value)
    if not isinstance(value, str) or value in rule.get("x-labels", ()):
        return choice_label(rule, value)
    text = "\n".join(printable(line, len(line)) for line in value.split("\n"))
    return f"“{text}”" if _AMBIGUOUS.fullmatch(value) else text


def diff_table(
    kind: Kind[Any], before: Document | None, after: Document | None, labeller: Labeller | None = None
) -> str:
    """Render the differences between two entries. Either is None for an addition or a deletion."""
    old, new = kind.with_defaults(before or {}), kind.with_defaults(after or {})
    rows = (labeller or Labeller(kind)).differences(old, new)
    return render_to_string("reviews/diff.html", {"rows": rows, "before": bool(before), "after": bool(after)})


def field_table(kind: Kind[Any], document: Document, name: str, labeller: Labeller | None = None) -> str:
    """Render one field that has parts, such as a tool's routes, with a label for each."""
    lines = (labeller or Labeller(kind)).lines(document, name)
    return render_to_string("console/labelled.html", {"lines": lines}) if lines else ""
