"""Judges requests by a WSDL. libxml2 validates literal messages, and each simple value of encoded ones."""

import math
import re
from decimal import Decimal
from functools import cache, cached_property

from lxml import etree

from tests.support.http_service import Answer

NAMES = {
    "w": "http://schemas.xmlsoap.org/wsdl/",
    "s": "http://schemas.xmlsoap.org/wsdl/soap/",
    "x": "http://www.w3.org/2001/XMLSchema",
    "e": "http://schemas.xmlsoap.org/soap/envelope/",
}
ENCODING, XSI = "http://schemas.xmlsoap.org/soap/encoding/", "http://www.w3.org/2001/XMLSchema-instance"
APACHE_MAP = "{http://xml.apache.org/xml-soap}Map"
NIL, TYPE = f"{{{XSI}}}nil", f"{{{XSI}}}type"


def qualified(node, name):
    prefix, _, local = name.rpartition(":")
    return etree.QName(node.nsmap[prefix or None], local)


def local(node):
    return etree.QName(node).localname


@cache
def simple_schema(kind):
    return etree.XMLSchema(etree.XML(f'<schema xmlns="{NAMES["x"]}"><element name="v" type="{kind}"/></schema>'))


def assert_holds(node, value):
    """The element holds this value and no other, whatever its type."""
    if value is None:
        assert (node.get(NIL), len(node), node.text) == ("true", 0, None)
    elif isinstance(value, list):
        if "," in node.get(f"{{{ENCODING}}}arrayType", ""):
            value = [item for row in value for item in row]
        for child, item in zip(node, value, strict=True):
            assert_holds(child, item)
    elif isinstance(value, dict):
        assert value.get("@type") is None or qualified(node, node.get(TYPE)).localname == value["@type"]
        assert_children(list(node), {name: part for name, part in value.items() if name != "@type"})
    elif isinstance(value, str | bool):
        assert (node.text or "") == (value if isinstance(value, str) else str(value).lower())
    else:
        assert Decimal(node.text) == value


def assert_children(children, fields):
    for name, value in fields.items():
        found = [child for child in children if local(child) == name]
        is_array = len(found) == 1 and f"{{{ENCODING}}}arrayType" in found[0].attrib
        for child, item in zip(found, value if isinstance(value, list) and not is_array else [value], strict=True):
            assert_holds(child, item)
    # One that must be there, and may be nil, is nil if it is left out.
    assert all(child.get(NIL) == "true" for child in children if local(child) not in fields)


class Schemas(etree.Resolver):
    """Answers an import with the WSDL's own schema of that namespace."""

    def __init__(self, nodes):
        self.texts = {}
        for node in nodes:
            alone = etree.fromstring(etree.tostring(node))
            for each in alone.iterfind("x:import", NAMES):
                each.set("schemaLocation", each.get("namespace"))
            self.texts[node.get("targetNamespace")] = etree.tostring(alone)

    def resolve(self, url, _, context):
        return self.resolve_string(self.texts[url], context)

    def joined(self):
        parser = etree.XMLParser(no_network=True)
        parser.resolvers.add(self)
        imports = "".join(f'<import namespace="{name}" schemaLocation="{name}"/>' for name in self.texts)
        return etree.XMLSchema(etree.XML(f'<schema xmlns="{NAMES["x"]}">{imports}</schema>', parser))


class Wsdl:
    def __init__(self, data):
        self.data, self.root = data, etree.fromstring(data)
        self.operations = {
            f"{qualified(binding, binding.get('type')).localname} {operation.get('name')}": operation
            for binding in self.root.iterfind("w:binding[s:binding]", NAMES)
            for operation in binding.iterfind("w:operation", NAMES)
        }

    @cached_property
    def _schema(self):
        return Schemas(self.root.iterfind("w:types/x:schema", NAMES)).joined()

    def shapes(self, key):
        return {part.get("type") or part.get("element") for part in self._parts(key)} or {"empty"}

    def reduced(self, keys):
        return self.data

    def answer(self, request):
        asked = etree.QName(etree.fromstring(request.body).find("e:Body/*", NAMES))
        reply = f'<{asked.localname.removesuffix("Request")}Response xmlns="{asked.namespace}"/>'
        envelope = f'<e:Envelope xmlns:e="{NAMES["e"]}"><e:Body>{reply}</e:Body></e:Envelope>'
        return Answer(body=envelope, headers={"Content-Type": "text/xml"})

    def narrowed(self, key):
        return {}

    def can_carry(self, key, arguments):
        """An array of two dimensions has rows of one length, which no JSON Schema can say."""
        tables = (value for value in arguments.values() if isinstance(value, list))
        return all(len({len(row) for row in table if isinstance(row, list)}) <= 1 for table in tables)

    def _message(self, node):
        return self.root.find(f"w:message[@name='{node.get('message').rpartition(':')[2]}']", NAMES)

    def _parts(self, key):
        path = "w:portType[@name='{}']/w:operation[@name='{}']/w:input".format(*key.split())
        return self._message(self.root.find(path, NAMES)).findall("w:part", NAMES)

    def check(self, key, arguments, request, base_path):
        operation, envelope = self.operations[key], etree.fromstring(request.body)
        assert (request.method, request.target) == ("POST", base_path or "/")
        assert request.headers.get_content_type() == "text/xml"
        assert request.headers["SOAPAction"] == f'"{operation.find("s:operation", NAMES).get("soapAction")}"'
        (message,) = envelope.find("e:Body", NAMES)
        headers, binding = envelope.findall("e:Header/*", NAMES), operation.find("w:input/s:body", NAMES)
        assert_children([*message, *headers], arguments)
        if binding.get("use") == "encoded":
            assert message.tag == etree.QName(binding.get("namespace"), operation.get("name"))
            assert message.get(f"{{{NAMES['e']}}}encodingStyle") == ENCODING
            self._check_members(message, self._parts(key))
            return
        (part,) = self._parts(key)
        assert message.tag == qualified(part, part.get("element"))
        declared = [
            self._message(header).find(f"w:part[@name='{header.get('part')}']", NAMES)
            for header in operation.iterfind("w:input/s:header", NAMES)
        ]
        assert {header.tag for header in headers} <= {qualified(each, each.get("element")).text for each in declared}
        for node in (message, *headers):
            self._schema.assertValid(etree.fromstring(etree.tostring(node)))

    def _check_members(self, node, declared):
        children = iter(node)
        child = next(children, None)
        for member in declared:
            count = 0
            while child is not None and child.tag == member.get("name"):
                self._check_encoded(child, member)
                child, count = next(children, None), count + 1
            assert count >= int(member.get("minOccurs", 1)), member.get("name")
        assert child is None

    def _check_encoded(self, node, declaration, kind=None):
        kind = kind or (declaration.get("type") and qualified(declaration, declaration.get("type")))
        if node.get(NIL):
            return
        if not kind:
            self._check_members(node, declaration.findall("x:complexType/*/x:element", NAMES))
            return
        sent_as = qualified(node, node.get(TYPE))
        assert sent_as == kind or kind.localname == "anyType"
        if kind.namespace == NAMES["x"]:
            value = etree.Element("v")
            value.text = node.text
            simple_schema(sent_as.localname).assertValid(value)
            return
        path = f"w:types/x:schema[@targetNamespace='{kind.namespace}']/x:complexType[@name='{kind.localname}']"
        if (definition := self.root.find(path, NAMES)) is None:
            assert kind == APACHE_MAP
            assert all(item.tag == "item" and sorted(part.tag for part in item) == ["key", "value"] for item in node)
            return
        if (array := definition.find("*/x:restriction/x:attribute", NAMES)) is None:
            self._check_members(node, definition.findall("*/x:element", NAMES))
            return
        item, rank = re.fullmatch(r"(.*)\[(.*)\]", array.get(f"{{{NAMES['w']}}}arrayType")).groups()
        sent_item, sizes = re.fullmatch(r"(.*)\[(.*)\]", node.get(f"{{{ENCODING}}}arrayType")).groups()
        assert qualified(node, sent_item) == qualified(array, item)
        assert (sizes.count(","), math.prod(map(int, sizes.split(",")))) == (len(rank), len(node))
        for child in node:
            self._check_encoded(child, None, qualified(array, item))
