"""Builds an attempt's envelope, and the HTTP headers that go with it."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from lxml import etree
from zeep.wsa import WsAddressingPlugin

from registry.adapters.base import Attempt
from registry.adapters.http.arguments import scalar_text
from registry.adapters.method_calls import filled, names_used
from registry.adapters.remote_calls import refused
from registry.adapters.soap import credentials
from registry.adapters.soap.standard_schemas import ENCODING, XSD, XSI
from registry.adapters.soap.types import Form
from registry.adapters.soap.writing import Writer
from registry.adapters.soap.wsdl import Call

ENVELOPES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}
# A header that the WSDL does not declare is named with its namespace: {urn:acme}Tenant.
QUALIFIED = re.compile(r"\{[^{}\s]+\}[^\W\d][\w-]*")


def request_of(call: Call, attempt: Attempt, address: str) -> tuple[bytes, dict[str, str]]:
    """Raises `InvalidInput`."""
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
        raise refused((unknown,), "is not in the WSDL")
    if element is not None:
        writer.element(body, element.qname, element.type, params.get(element.name), (element.name,))


def _header_values(call: Call, attempt: Attempt) -> dict[str, Any]:
    values = copy.deepcopy(filled(attempt.endpoint.get("headers", {}), attempt.params))
    if unknown := next((name for name in values if name not in call.headers and not QUALIFIED.fullmatch(name)), None):
        raise refused(("headers", unknown), "is not a header of this operation, so it needs its {namespace} before it")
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
    for item in value if isinstance(value, list) else [value]:
        try:
            node = etree.SubElement(parent, name)
        except ValueError:
            raise refused(("headers", name), "is not a valid name for an element") from None
        if isinstance(item, Mapping):
            for field, inner in item.items():
                _write_undeclared(node, f"{{{etree.QName(name).namespace}}}{field}", inner)
        elif isinstance(item, list):
            raise refused(("headers", name), "cannot be a list of lists")
        elif item is not None:
            node.text = scalar_text(item)


def _http_headers(version: str, action: str) -> dict[str, str]:
    quoted = '"{}"'.format(re.sub(r'[^ -~]|["\\]', lambda found: f"%{found[0].encode().hex('%').upper()}", action))
    if version == "1.1":
        return {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": quoted}
    return {"Content-Type": "application/soap+xml; charset=utf-8" + (f"; action={quoted}" if action else "")}
