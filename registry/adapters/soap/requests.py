"""Builds a SOAP envelope and its HTTP headers. Parameters only ever become text or attribute values."""

import base64
import copy
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from lxml import etree
from zeep import xsd
from zeep.wsa import WsAddressingPlugin

from reach_base.problems import field_path, printable, suggestion
from registry.adapters.base import Attempt
from registry.adapters.payloads import encoded
from registry.adapters.placeholders import Path, invalid_value, items_of, scalar_text
from registry.adapters.rpc import filled, names_used
from registry.adapters.soap import credentials
from registry.adapters.soap.documents import ENCODING, XSD, XSI
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Types, children_of, members_of
from registry.adapters.soap.wsdl import Call

_TYPE, _NIL = f"{{{XSI}}}type", f"{{{XSI}}}nil"
_PLAIN_TYPES = {bool: "boolean", str: "string", int: "integer", Decimal: "decimal"}
_SPELLINGS = {
    Form.BOOLEAN: ("true|false", "true or false"),
    Form.INTEGER: (r"-?[0-9]+(\.0+)?", "a whole number"),
    Form.NUMBER: (r"-?[0-9]+(\.[0-9]+)?|-?INF|NaN", "a number"),
}

ENVELOPES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}
# A header that the WSDL does not declare is named with its namespace: {urn:acme}Tenant.
QUALIFIED = re.compile(r"\{[^{}\s]+\}[^\W\d][\w-]*")


class Writer:
    """Writes JSON values as the elements that a type declares. Its methods raise `InvalidInput`."""

    def __init__(self, types: Types, encoded: bool) -> None:
        self._types = types
        # SOAP encoding names the type of every value.
        self._encoded = encoded

    def element(self, parent: Any, name: Any, kind: Any, value: Any, path: Path) -> None:
        node = etree.SubElement(parent, name)
        if value is None:
            node.set(_NIL, "true")
            return
        if self._encoded and kind.qname and self._types.named(kind.qname.text):
            node.set(_TYPE, kind.qname)
        match self._types.form(kind):
            case Form.RECORD:
                self.record(node, kind, value, path)
            case Form.ARRAY:
                self._array(node, *self._types.array(kind), value, path)
            case Form.ANYTHING:
                self._anything(node, value, path)
            case _:
                node.text = self._text(kind, value, path)

    def record(self, node: Any, kind: Any, value: Any, path: Path) -> None:
        if not isinstance(value, dict):
            if self._types.record(kind).text is None:
                raise invalid_value(path, "must be an object")
            value = {TEXT_KEY: value}
        if (named := value.get(TYPE_KEY)) and not (kind.qname and named == kind.qname.localname):
            if not (kind := self._types.derived(kind).get(str(named))):
                raise invalid_value((*path, TYPE_KEY), "is not a type that may stand here")
            node.set(_TYPE, kind.qname)
        record = self._types.record(kind)
        known = [*record.members, *record.attributes, TYPE_KEY, *([TEXT_KEY] if record.text else [])]
        if unknown := next((name for name in value if name not in known), None):
            raise invalid_value((*path, unknown), f"is not in the WSDL{suggestion(unknown, known)}")
        for name, attribute in record.attributes.items():
            if value.get(name) is not None:
                node.set(attribute.qname, self._text(attribute.type, value[name], (*path, name)))
            elif attribute.required:
                raise invalid_value((*path, name), "is required")
        if record.text is not None and value.get(TEXT_KEY) is not None:
            node.text = self._text(record.text, value[TEXT_KEY], (*path, TEXT_KEY))
        if record.content is not None:
            self._particle(node, record.content, value, path, repeats=False)

    def _particle(self, node: Any, particle: Any, value: dict[str, Any], path: Path, repeats: bool) -> None:
        if isinstance(particle, xsd.Any):
            return
        repeats = repeats or particle.accepts_multiple
        if isinstance(particle, xsd.Element):
            self._member(node, particle, value, path, repeats)
            return
        given, children = _names(particle) & value.keys(), children_of(particle)
        if not given and (particle.min_occurs == 0 or isinstance(particle, xsd.Choice)):
            return
        if isinstance(particle, xsd.Choice):
            children = [child for child in children if _names(child) & given]
            if not repeats:
                covering = (child for child in children if _names(child) >= given)
                children = sorted(covering, key=lambda child: len(_names(child)))[:1]
            if not children:
                raise invalid_value(path, f"takes only one of {', '.join(map(printable, sorted(given)))}")
        elif repeats and len(given) > 1 and any(isinstance(value[name], list) and value[name][1:] for name in given):
            raise invalid_value(path, f"repeats {', '.join(sorted(given))} together, which can be sent only once")
        for child in children:
            self._particle(node, child, value, path, repeats)

    def _member(self, node: Any, element: Any, value: dict[str, Any], path: Path, repeats: bool) -> None:
        given, path = value.get(element.name), (*path, element.name)
        if given is None and not (element.nillable and (element.name in value or element.min_occurs)):
            if element.min_occurs:
                raise invalid_value(path, "is required")
        elif repeats and isinstance(given, list):
            for place, item in enumerate(given):
                self.element(node, element.qname, element.type, item, (*path, place))
        else:
            self.element(node, element.qname, element.type, given, path)

    def _array(self, node: Any, kind: Any, levels: list[int], value: Any, path: Path) -> None:
        items, sizes = [value], []
        for _ in range(levels[0]):
            if not all(isinstance(row, list) and len(row) == len(items[0]) for row in items):
                raise invalid_value(path, "must be a list" + " of lists of one length" * (levels[0] > 1))
            sizes.append(str(len(items[0])) if items else "0")
            items = [item for row in items for item in row]
        # lxml declares a prefix for the name, to which the sizes are then added.
        attribute = f"{{{ENCODING}}}arrayType"
        node.set(attribute, kind.qname or etree.QName(XSD, "anyType"))
        inner = "".join(f"[{',' * (rank - 1)}]" for rank in reversed(levels[1:]))
        node.set(attribute, f"{node.get(attribute)}{inner}[{','.join(sizes)}]")
        for place, item in enumerate(items):
            if levels[1:]:
                self._array(etree.SubElement(node, "item"), kind, levels[1:], item, (*path, place))
            else:
                self.element(node, "item", kind, item, (*path, place))

    def _anything(self, node: Any, value: Any, path: Path) -> None:
        if type(value) not in _PLAIN_TYPES:
            raise invalid_value(path, "has no type in the WSDL, so it must be text, a number, true or false")
        node.set(_TYPE, etree.QName(XSD, _PLAIN_TYPES[type(value)]))
        node.text = scalar_text(value)

    def _text(self, kind: Any, value: Any, path: Path) -> str:
        if (form := self._types.form(kind)) is Form.BINARY:
            return base64.b64encode(encoded(field_path(path), value, "binary")).decode()
        pattern, what = _SPELLINGS.get(form, ("(?s).*", "text"))
        if isinstance(value, dict | list) or not re.fullmatch(pattern, text := scalar_text(value)):
            raise invalid_value(path, f"must be {what}")
        return text.partition(".")[0] if form is Form.INTEGER else text


def _names(particle: Any) -> set[str]:
    return {member.element.name for member in members_of(particle)}


def request_of(call: Call, attempt: Attempt, address: str) -> tuple[bytes, dict[str, str]]:
    """Build an attempt's envelope and HTTP headers. Raises `InvalidInput`."""
    soap, writer = ENVELOPES[call.port.version], Writer(call.types, call.encoded)
    prefixes = {"soap": soap, "xsi": XSI, "xsd": XSD} | ({"soapenc": ENCODING} if call.encoded else {})
    envelope = etree.Element(f"{{{soap}}}Envelope", nsmap=prefixes)
    header, body = (etree.SubElement(envelope, f"{{{soap}}}{part}") for part in ("Header", "Body"))
    in_headers = set(names_used(attempt.endpoint.get("headers", {})))
    _write_body(call, writer, body, {name: value for name, value in attempt.params.items() if name not in in_headers})
    if call.encoded and len(body):
        body[0].set(f"{{{soap}}}encodingStyle", ENCODING)
    for name, value in _header_values(call, attempt).items():
        if element := call.headers.get(name):
            writer.element(header, element.qname, element.type, value, ("headers", name))
        else:
            _write_undeclared(header, name, value)
    action = call.operation.soapaction or ""
    if call.addressed and (action or call.operation.abstract.wsa_action):
        WsAddressingPlugin(address).egress(envelope, {}, call.operation, {})
    if attempt.login and attempt.login.type == "wsse":
        credentials.add_username_token(envelope, attempt.login)
    if not len(header):
        envelope.remove(header)
    return etree.tostring(envelope, xml_declaration=True, encoding="utf-8"), _http_headers(call.port.version, action)


def is_unwrapped(call: Call) -> bool:
    """Whether the parameters are the children of the body's element. Otherwise that is the one parameter."""
    return call.types.form(call.operation.input.body.type) is Form.RECORD


def _write_body(call: Call, writer: Writer, body: Any, params: dict[str, Any]) -> None:
    element = call.operation.input.body
    if element is not None and is_unwrapped(call):
        # zeep stands the Body itself in for a message of several parts.
        node = body if element.qname == body.tag else etree.SubElement(body, element.qname)
        writer.record(node, element.type, params, ())
        return
    if unknown := next((name for name in params if element is None or name != element.name), None):
        raise invalid_value((unknown,), "is not in the WSDL")
    if element is not None:
        writer.element(body, element.qname, element.type, params.get(element.name), (element.name,))


def _header_values(call: Call, attempt: Attempt) -> dict[str, Any]:
    values = copy.deepcopy(filled(attempt.endpoint.get("headers", {}), attempt.params))
    if unknown := next((name for name in values if name not in call.headers and not QUALIFIED.fullmatch(name)), None):
        cause = "is not a header of this operation, so it needs its {namespace} before it"
        raise invalid_value(("headers", unknown), cause)
    for path, value in credentials.header_fields(attempt.login).items():
        namespace, brace, rest = path.rpartition("}")
        first, *below = rest.split(".")
        *steps, last = namespace + brace + first, *below
        # One credential serves all operations, and not each declares its header.
        if first in call.headers or namespace:
            place = values
            for step in steps:
                if not isinstance(place.get(step), dict):
                    place[step] = {}
                place = place[step]
            place[last] = value
    return values


def _write_undeclared(parent: Any, name: str, value: Any) -> None:
    for item in items_of(value):
        try:
            node = etree.SubElement(parent, name)
        except ValueError:
            raise invalid_value(("headers", name), "is not a valid name for an element") from None
        if isinstance(item, Mapping):
            for field, inner in item.items():
                _write_undeclared(node, f"{{{etree.QName(name).namespace}}}{field}", inner)
        elif isinstance(item, list):
            raise invalid_value(("headers", name), "cannot be a list of lists")
        elif item is not None:
            node.text = scalar_text(item)


def _http_headers(version: str, action: str) -> dict[str, str]:
    quoted = '"{}"'.format(re.sub(r'[^ -~]|["\\]', lambda found: f"%{found[0].encode().hex('%').upper()}", action))
    if version == "1.1":
        return {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": quoted}
    return {"Content-Type": "application/soap+xml; charset=utf-8" + (f"; action={quoted}" if action else "")}
