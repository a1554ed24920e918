"""Parses XML safely, and gathers a WSDL with the documents that it imports."""

import posixpath
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from reach_base.problems import InvalidInput, invalid, printable
from registry.adapters.soap.standard_schemas import LOCATIONS, WSDL, XSD

MAX_PARTS = 200

_IMPORTS = (f"{{{WSDL}}}import", f"{{{XSD}}}import", f"{{{XSD}}}include", f"{{{XSD}}}redefine")


def parse(data: bytes, charset: str | None = None) -> Any:
    """Raises `InvalidInput`. Sizes are limited before this, so a long text, such as a file in base64, is allowed."""
    try:
        options: Any = {"resolve_entities": False, "remove_comments": True, "remove_pis": True, "huge_tree": True}
        root = etree.fromstring(data, etree.XMLParser(encoding=charset, no_network=True, **options))
    except (etree.XMLSyntaxError, LookupError) as error:
        raise invalid(f"is not well-formed XML: {printable(str(error), 200)}") from None
    if root.getroottree().docinfo.doctype:
        raise invalid("has a DOCTYPE, which is never read")
    return root


def gathered(data: bytes, load: Callable[[str], bytes], limit: int) -> dict[str, Any]:
    """The service's `wsdl` and `wsdl_parts`, whose imports name only each other. Raises `InvalidInput`."""
    names, texts, queue = {"": ""}, {}, [""]
    for location in queue:
        try:
            content = load(location) if location else data
        except InvalidInput as error:
            raise invalid(f"imports a document that cannot be read: {error}") from None
        if (limit := limit - len(content)) < 0 or len(names) > MAX_PARTS:
            raise invalid("imports more documents, or larger ones, than can be read")
        root = _parse_part(content, location)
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


def _parse_part(content: bytes, location: str) -> Any:
    try:
        return parse(content)
    except InvalidInput as error:
        raise invalid(f"imports {printable(location, 200)}, which {error}") if location else error from None


def _joined(parent: str, location: str) -> str:
    """Relative to the WSDL itself, unless either is absolute."""
    if re.match(r"\w+:|/", parent) or re.match(r"\w+:|[/?]", location):
        try:
            return urljoin(parent, location)
        except ValueError:
            raise invalid("imports a document whose location is not a valid URL") from None
    return posixpath.normpath(posixpath.join(posixpath.dirname(parent.partition("?")[0]), location.replace("\\", "/")))
