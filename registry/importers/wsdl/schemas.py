"""The JSON Schema of the values that the SOAP adapter can write as a type."""

from itertools import count
from typing import Any

from zeep import xsd

from reach_base.problems import printable
from reach_base.schemas.parts import walk
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Member, Types
from registry.importers.typed_schemas import BASE64, NamedSchemas, nullable, record
from registry.manifests.kinds.base import Document

_PLAIN: dict[Form, Document] = {
    Form.BOOLEAN: {"type": "boolean"},
    Form.INTEGER: {"type": "integer"},
    Form.NUMBER: {"type": "number"},
    Form.BINARY: BASE64,
    Form.ANYTHING: {"type": ["string", "number", "boolean"]},
}
_HINTS: dict[type, Document] = {
    xsd.DateTime: {"format": "date-time"},
    xsd.Date: {"format": "date"},
    xsd.Time: {"format": "time"},
    xsd.Duration: {"format": "duration"},
    xsd.HexBinary: {"pattern": "^([0-9a-fA-F]{2})*$"},
    xsd.ListType: {"description": "Values separated by spaces."},
}
# Marks a field with the limits that its schema lacks, until `take_unchecked` removes the mark.
_UNCHECKED = "x-unchecked"


def take_unchecked(bundled: Document) -> list[str]:
    """Such as `maxLength of 'name'`."""
    marks = [part.pop(_UNCHECKED) for _, part in list(walk(bundled)) if isinstance(part, dict) and _UNCHECKED in part]
    return list(dict.fromkeys(limit for mark in marks for limit in mark))


class Schemas(NamedSchemas):
    def __init__(self, types: Types) -> None:
        super().__init__()
        self._types = types
        # Nameless types may share their element's name.
        self._numbers: dict[Any, int] = {}
        self._next = count()

    def value(self, kind: Any) -> Document:
        form = self._types.form(kind)
        if form is Form.RECORD:
            options = [
                self._named(kind, ""),
                *(self._named(each, name) for name, each in self._types.derived(kind).items()),
            ]
            return {"anyOf": options} if options[1:] else options[0]
        if form is Form.ARRAY:
            item, levels = self._types.array(kind)
            schema = self.value(item)
            for _ in range(sum(levels)):
                schema = {"type": "array", "items": schema}
            return schema
        if form is not Form.TEXT:
            return _PLAIN[form]
        if choices := self._types.choices(kind):
            return self.reference(kind.qname.localname, lambda: {"type": "string", "enum": choices}, kind.qname.text)
        return {"type": "string"} | next((hint for each, hint in _HINTS.items() if isinstance(kind, each)), {})

    def fields(self, kind: Any, type_name: str = "") -> Document:
        found = self._types.record(kind)
        properties: Document = {TYPE_KEY: {"enum": [type_name]}} if type_name else {}
        required = list(properties)
        rivals = [name for name, member in found.members.items() if member.in_choice and not member.repeated]
        for name, member in found.members.items():
            note = {"description": f"Part of a choice between {', '.join(rivals)}."} if name in rivals else {}
            counts = {"minOccurs": member.element.min_occurs, "maxOccurs": member.element.max_occurs}
            limited = [limit for limit, number in counts.items() if isinstance(number, int) and number > 1]
            properties[name] = self._member(member) | note | self._unchecked(name, member.element.type, limited)
            required += [] if member.optional or member.element.nillable else [name]
        for name, attribute in found.attributes.items():
            properties[name] = self.value(attribute.type) | self._unchecked(name, attribute.type, [])
            required += [name] if attribute.required else []
        if found.text is not None:
            properties[TEXT_KEY] = self.value(found.text)
        return record(properties, required)

    def _unchecked(self, name: str, kind: Any, others: list[str]) -> Document:
        limits = [f"{limit} of '{printable(name)}'" for limit in (*self._types.facets(kind), *others)]
        return {_UNCHECKED: limits} if limits else {}

    def _named(self, kind: Any, type_name: str) -> Document:
        scope = f"{self._numbers.setdefault(kind.resolve(), next(self._next))} {type_name}"
        return self.reference(
            kind.qname.localname if kind.qname else "Item", lambda: self.fields(kind, type_name), scope
        )

    def _member(self, member: Member) -> Document:
        """.NET marks nearly everything nillable, and for a record, leaving it out says the same more briefly."""
        schema = self.value(member.element.type)
        schema = nullable(schema) if member.element.nillable and "$ref" not in schema else schema
        return {"type": "array", "items": schema} if member.repeated else schema
