"""Parses XML safely, gathers a WSDL with its imports, and supplies the standard schemas that WSDLs expect."""

import posixpath
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from reach_base.problems import InvalidInput, invalid, printable
from reach_base.text import charsets

WSDL = "http://schemas.xmlsoap.org/wsdl/"
XSD = "http://www.w3.org/2001/XMLSchema"
XSI = "http://www.w3.org/2001/XMLSchema-instance"
ENCODING = "http://schemas.xmlsoap.org/soap/encoding/"
APACHE = "http://xml.apache.org/xml-soap"
_XML = "http://www.w3.org/XML/1998/namespace"
_MIME = "http://www.w3.org/2005/05/xmlmime"

_SIMPLE = "string boolean decimal float double integer long int short byte date time dateTime anyURI hexBinary"

# By namespace. These are only names here: nothing is fetched from them.
LOCATIONS = {ENCODING: ENCODING, _XML: "https://www.w3.org/2001/xml.xsd", _MIME: _MIME, WSDL: WSDL}

MAX_PARTS = 200

_IMPORTS = (f"{{{WSDL}}}import", f"{{{XSD}}}import", f"{{{XSD}}}include", f"{{{XSD}}}redefine")


def _schema(namespace: str, *parts: str) -> str:
    return f'<schema xmlns="{XSD}" targetNamespace="{namespace}">{"".join(parts)}</schema>'


def _alias(name: str, base: str) -> str:
    return f'<simpleType name="{name}"><restriction base="{base}"/></simpleType>'


def _attributes(*names: str) -> str:
    return "".join(f'<attribute name="{name}" type="string"/>' for name in names)


SCHEMAS = {
    ENCODING: _schema(
        ENCODING,
        _attributes("arrayType", "offset", "position"),
        '<complexType name="Array"/><complexType name="Struct"/>',
        *(_alias(name, name) for name in (*_SIMPLE.split(), "base64Binary")),
        _alias("base64", "base64Binary"),
    ),
    LOCATIONS[_XML]: _schema(_XML, _attributes("lang", "space", "base", "id")),
    _MIME: _schema(_MIME, _attributes("contentType"), _alias("base64Binary", "base64Binary")),
    WSDL: _schema(WSDL, _attributes("arrayType")),
}
# Apache's toolkits use this type without declaring it.
APACHE_MAP = _schema(
    APACHE,
    '<complexType name="Map"><sequence><element name="item" minOccurs="0" maxOccurs="unbounded"><complexType><all>',
    '<element name="key"/><element name="value" nillable="true"/>',
    "</all></complexType></element></sequence></complexType>",
)


def parse(data: bytes, charset: str | None = None) -> Any:
    """Parse XML, whose size was limited earlier, with no entities or DTD. Raises `InvalidInput`."""
    try:
        if (charset := charset or charsets.xml_label(data)) and charset.lower() != "utf-8":
            data, charset = charsets.decode(data, charset).encode(), "utf-8"
        options: Any = {"resolve_entities": False, "remove_comments": True, "remove_pis": True, "huge_tree": True}
        root = etree.fromstring(data, etree.XMLParser(encoding=charset, no_network=True, **options))
    except (etree.XMLSyntaxError, LookupError, UnicodeError) as error:
        raise invalid(f"is not well-formed XML: {printable(str(error), 200)}") from None
    if root.getroottree().docinfo.doctype:
        raise invalid("has a DOCTYPE, which is never read")
    return root


def gathered(data: bytes, load: Callable[[str], bytes], limit: int) -> dict[str, Any]:
    """Load a WSDL's imports, and return `wsdl` and `wsdl_parts` that name only each other. Raises `InvalidInput`."""
    names, texts, queue = {"": ""}, {}, [""]
    for location in queue:
        try:
            content = load(location) if location else data
        except InvalidInput as error:
            raise invalid(f"imports a document that cannot be read: {error}") from None
        if (limit := limit - len(content)) < 0 or len(names) > MAX_PARTS:
            raise invalid("imports more documents, or larger ones, than can be read")
        try:
            root = parse(content)
        except InvalidInput as error:
            raise invalid(f"imports {printable(location, 200)}, which {error}") if location else error from None
        for node in root.iter(*_IMPORTS):
            attribute = "location" if node.tag == _IMPORTS[0] else "schemaLocation"
            if node.get("namespace") in LOCATIONS:
                node.set(attribute, LOCATIONS[node.get("namespace")])
            elif written := node.get(attribute):
                if (named := _joined(location, written)) not in names:
                    names[named] = f"part-{len(names)}"
                    queue.append(named)
                node.set(attribute, names[named])
        texts[names[location]] = etree.tostring(root, encoding="unicode")
    return {"wsdl": texts.pop(""), "wsdl_parts": texts}


def _joined(parent: str, location: str) -> str:
    """Resolve an import's location. The result is relative to the WSDL, unless either part is absolute."""
    if re.match(r"\w+:|/", parent) or re.match(r"\w+:|[/?]", location):
        try:
            return urljoin(parent, location)
        except ValueError:
            raise invalid("imports a document whose location is not a valid URL") from None
    return posixpath.normpath(posixpath.join(posixpath.dirname(parent.partition("?")[0]), location.replace("\\", "/")))
