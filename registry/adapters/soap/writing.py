"""Writes JSON values as the elements that a type declares. Values only ever become text or an attribute's value."""

import base64
import re
from decimal import Decimal
from typing import Any

from lxml import etree
from zeep import xsd

from reach_base.problems import field_path, printable, suggestion
from registry.adapters.http.arguments import scalar_text
from registry.adapters.payloads import encoded
from registry.adapters.remote_calls import Path, refused
from registry.adapters.soap.standard_schemas import ENCODING, XSD, XSI
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Types, children_of, members_of

_TYPE, _NIL = f"{{{XSI}}}type", f"{{{XSI}}}nil"
_PLAIN_TYPES = {bool: "boolean", str: "string", int: "integer", Decimal: "decimal"}
_SPELLINGS = {
    Form.BOOLEAN: ("true|false", "true or false"),
    Form.INTEGER: (r"-?[0-9]+(\.0+)?", "a whole number"),
    Form.NUMBER: (r"-?[0-9]+(\.[0-9]+)?|-?INF|NaN", "a number"),
}


class Writer:
    """Its methods raise `InvalidInput`."""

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
                raise refused(path, "must be an object")
            value = {TEXT_KEY: value}
        if (named := value.get(TYPE_KEY)) and not (kind.qname and named == kind.qname.localname):
            if not (kind := self._types.derived(kind).get(str(named))):
                raise refused((*path, TYPE_KEY), "is not a type that may stand here")
            node.set(_TYPE, kind.qname)
        record = self._types.record(kind)
        known = [*record.members, *record.attributes, TYPE_KEY, *([TEXT_KEY] if record.text else [])]
        if unknown := next((name for name in value if name not in known), None):
            raise refused((*path, unknown), f"is not in the WSDL{suggestion(unknown, known)}")
        for name, attribute in record.attributes.items():
            if value.get(name) is not None:
                node.set(attribute.qname, self._text(attribute.type, value[name], (*path, name)))
            elif attribute.required:
                raise refused((*path, name), "is required")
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
                children = sorted(
                    (child for child in children if _names(child) >= given), key=lambda c: len(_names(c))
                )[:1]
            if not children:
                raise refused(path, f"takes only one of {', '.join(map(printable, sorted(given)))}")
        elif repeats and len(given) > 1 and any(isinstance(value[name], list) and value[name][1:] for name in given):
            raise refused(path, f"repeats {', '.join(sorted(given))} together, which can be sent only once")
        for child in children:
            self._particle(node, child, value, path, repeats)

    def _member(self, node: Any, element: Any, value: dict[str, Any], path: Path, repeats: bool) -> None:
        given, path = value.get(element.name), (*path, element.name)
        if given is None and not (element.nillable and (element.name in value or element.min_occurs)):
            if element.min_occurs:
                raise refused(path, "is required")
        elif repeats and isinstance(given, list):
            for place, item in enumerate(given):
                self.element(node, element.qname, element.type, item, (*path, place))
        else:
            self.element(node, element.qname, element.type, given, path)

    def _array(self, node: Any, kind: Any, levels: list[int], value: Any, path: Path) -> None:
        items, sizes = [value], []
        for _ in range(levels[0]):
            if not all(isinstance(row, list) and len(row) == len(items[0]) for row in items):
                raise refused(path, "must be a list" + " of lists of one length" * (levels[0] > 1))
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
            raise refused(path, "has no type in the WSDL, so it must be text, a number, true or false")
        node.set(_TYPE, etree.QName(XSD, _PLAIN_TYPES[type(value)]))
        node.text = scalar_text(value)

    def _text(self, kind: Any, value: Any, path: Path) -> str:
        if (form := self._types.form(kind)) is Form.BINARY:
            return base64.b64encode(encoded(field_path(path), value, "binary")).decode()
        pattern, what = _SPELLINGS.get(form, ("(?s).*", "text"))
        if isinstance(value, dict | list) or not re.fullmatch(pattern, text := scalar_text(value)):
            raise refused(path, f"must be {what}")
        return text.partition(".")[0] if form is Form.INTEGER else text


def _names(particle: Any) -> set[str]:
    return {member.element.name for member in members_of(particle)}
