"""Reads WSDL 1.1. An operation's parameters are the children of its request, and its headers."""

from collections import Counter
from itertools import count
from typing import Any

from zeep import xsd

from reach_base.problems import InvalidInput, invalid, printable
from reach_base.redaction.secrets import in_words, looks_secret
from reach_base.schemas.parts import walk
from registry.adapters.base import Config
from registry.adapters.soap.requests import is_unwrapped
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Member, Types
from registry.adapters.soap.wsdl import Call, Port, Wsdl, wsdl_of
from registry.importers.operations import Description, Operation, Unusable
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import BASE64, NamedSchemas, nullable, record
from registry.importers.schemas.facets import limits_of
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
# Marks a field with the limits that its schema lacks, until `_take_unchecked` removes the mark.
_UNCHECKED = "x-unchecked"
_WHO_IS_ASKING = ("user_name", "username", "login", "security")


def _take_unchecked(bundled: Document) -> list[str]:
    """Remove the marks of limits that the schema lacks, and return their texts, such as `maxLength of 'name'`."""
    marks = [part.pop(_UNCHECKED) for _, part in list(walk(bundled)) if isinstance(part, dict) and _UNCHECKED in part]
    return list(dict.fromkeys(limit for mark in marks for limit in mark))


class _Schemas(NamedSchemas):
    """Writes the JSON Schema of the values that the SOAP adapter can send as each XML type."""

    def __init__(self, types: Types) -> None:
        super().__init__()
        self._types = types
        # Nameless types may share their element's name.
        self._numbers: dict[Any, int] = {}
        self._next = count()

    def value(self, kind: Any) -> Document:
        form = self._types.form(kind)
        if form is Form.RECORD:
            variants = {"": kind, **self._types.derived(kind)}
            options = [self._named(each, name) for name, each in variants.items()]
            return {"anyOf": options} if options[1:] else options[0]
        if form is Form.ARRAY:
            item, levels = self._types.array(kind)
            schema = self.value(item)
            for _ in range(sum(levels)):
                schema = {"type": "array", "items": schema}
            return schema
        limits, _ = limits_of(self._types, kind)
        if form is not Form.TEXT:
            return _PLAIN[form] | limits
        if choices := self._types.choices(kind):
            return self.reference(kind.qname.localname, lambda: {"type": "string", "enum": choices}, kind.qname.text)
        return {"type": "string"} | next((hint for each, hint in _HINTS.items() if isinstance(kind, each)), {}) | limits

    def fields(self, kind: Any, type_name: str = "") -> Document:
        found = self._types.record(kind)
        properties: Document = {TYPE_KEY: {"enum": [type_name]}} if type_name else {}
        required = list(properties)
        rivals = [name for name, member in found.members.items() if member.in_choice and not member.repeated]
        for name, member in found.members.items():
            note = {"description": f"Part of a choice between {', '.join(rivals)}."} if name in rivals else {}
            properties[name] = self._member(member) | note | self._unchecked(name, member.element.type)
            required += [] if member.optional or member.element.nillable else [name]
        for name, attribute in found.attributes.items():
            properties[name] = self.value(attribute.type) | self._unchecked(name, attribute.type)
            required += [name] if attribute.required else []
        if found.text is not None:
            properties[TEXT_KEY] = self.value(found.text)
        return record(properties, required)

    def _unchecked(self, name: str, kind: Any) -> Document:
        limits = [f"{limit} of '{printable(name)}'" for limit in limits_of(self._types, kind)[1]]
        return {_UNCHECKED: limits} if limits else {}

    def _named(self, kind: Any, type_name: str) -> Document:
        scope = f"{self._numbers.setdefault(kind.resolve(), next(self._next))} {type_name}"
        name = kind.qname.localname if kind.qname else "Item"
        return self.reference(name, lambda: self.fields(kind, type_name), scope)

    def _member(self, member: Member) -> Document:
        """Write one member's schema. A record is never nullable, since leaving it out says the same more briefly."""
        schema = self.value(member.element.type)
        schema = nullable(schema) if member.element.nillable and "$ref" not in schema else schema
        if not member.repeated:
            return schema
        least, most = member.element.min_occurs, member.element.max_occurs
        counts = {} if member.optional else {"minItems": least}
        counts |= {"maxItems": most} if isinstance(most, int) and not member.group_repeats else {}
        return {"type": "array", "items": schema, **counts}


def read_wsdl(documents: Document, config: Config, *, keep: bool) -> Description:
    """Read a WSDL and the documents that it imports. With `keep`, they will be stored in the service's config."""
    wsdl = wsdl_of(documents)
    # The best port of each port type.
    ports = list({port.interface: port for port in reversed(wsdl.ports(config))}.values())
    ports.sort(key=wsdl.ports(config).index)
    if not ports:
        raise invalid(f"has no binding for SOAP {config.get('version', '1.1 or 1.2')} over HTTP")
    interfaces = {port.interface for port in ports}
    if "wsdl" in config and interfaces.isdisjoint(port.interface for port in wsdl_of(config).ports({})):
        raise invalid("would replace the service's WSDL with an unrelated one; use a new service")
    schemas, named = _Schemas(wsdl.types), [(port, name) for port in ports for name in wsdl.operation_names(port)]
    uses = Counter(name for _, name in named)
    secrets: dict[str, None] = {}
    operations = [_operation(wsdl, schemas, port, name, uses[name] > 1, secrets) for port, name in named]
    credential = {"type": "soap_header", "config": {"fields": list(secrets)}} if secrets else None
    stored = {name: part for name, part in documents.items() if keep and (part or name in config)}
    title = printable(", ".join(sorted(interfaces)), 300)
    return Description(f"WSDL, SOAP {ports[0].version}", title, ports[0].address, credential, operations, stored)


def _operation(
    wsdl: Wsdl, schemas: _Schemas, port: Port, name: str, shared: bool, secrets: dict[str, None]
) -> Operation:
    operation = Operation(
        port.interface,
        name,
        identifier=f"{port.interface}_{name}" if shared else name,
        description=describe_operation("", wsdl.documentation(port, name)),
        tags=[port.interface],
        server=port.address.rstrip("/"),
        endpoint={"operation": name} | ({"port_type": port.interface} if shared else {}),
    )
    with operation.skipped_if_unusable():
        try:
            call = wsdl.call(port, name)
        except (ValueError, InvalidInput):
            raise Unusable("has a message that the WSDL does not define, or no request") from None
        root, left_out = record({}, []), []
        if (body := call.operation.input.body) is not None and is_unwrapped(call):
            root = schemas.fields(body.type)
        elif body is not None:
            root = record({body.name: schemas.value(body.type)}, [body.name])
        for header, element in call.headers.items():
            paths = _secret_paths(call, header, element)
            secrets |= dict.fromkeys(paths)
            if paths or in_words(header) in _WHO_IS_ASKING:
                left_out.append(printable(header))
                continue
            param = f"header_{header}" if header in root["properties"] else header
            root["properties"][param] = schemas.value(element.type)
            operation.endpoint.setdefault("headers", {})[header] = f"{{{param}}}"
        if left_out:
            operation.notes.append(f"these headers are left to the credential: {', '.join(left_out)}")
        operation.input_schema = schemas.bundle(root)
        if unchecked := _take_unchecked(operation.input_schema):
            operation.notes.append(f"these limits are not checked: {printable(', '.join(unchecked), 1000)}")
    return operation


def _secret_paths(call: Call, header: str, element: Any) -> list[str]:
    members = call.types.record(element.type).members if call.types.form(element.type) is Form.RECORD else {}
    inner = [f"{header}.{name}" for name in members if looks_secret(name) or "session" in name.lower()]
    return inner or ([header] if looks_secret(header) or "session" in header.lower() else [])
