"""How XML Schema types look as JSON. Requests, replies and imported schemas all follow this one view.

zeep's own conversion is not used, as it rounds numbers and dates, and reads empty text or a bad number as nothing.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from lxml import etree
from zeep import xsd
from zeep.xsd.elements.indicators import Group

from registry.adapters.soap.documents import ENCODING, WSDL, XSD

# Names a derived type in place of the declared one.
TYPE_KEY = "@type"
# The text of an element that has attributes too.
TEXT_KEY = "value"


class Form(Enum):
    TEXT = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    NUMBER = auto()
    BINARY = auto()
    RECORD = auto()
    ARRAY = auto()
    ANYTHING = auto()


_SIMPLE_FORMS = (
    (xsd.Boolean, Form.BOOLEAN),
    (xsd.Integer, Form.INTEGER),
    ((xsd.Decimal, xsd.Float, xsd.Double), Form.NUMBER),
    (xsd.Base64Binary, Form.BINARY),
    (xsd.AnySimpleType, Form.TEXT),
)


@dataclass(frozen=True)
class Member:
    """A child element of a record."""

    element: Any
    optional: bool
    repeated: bool
    in_choice: bool
    # Whether a sequence or choice around it repeats, so that its own count is no limit.
    group_repeats: bool


@dataclass(frozen=True)
class Record:
    # zeep's tree of sequences and choices, if it has child elements.
    content: Any
    members: dict[str, Member]
    attributes: dict[str, Any]
    # The type of its text, if it has that instead.
    text: Any


class Types:
    def __init__(self, schema: Any, roots: list[Any]) -> None:
        self._named = {kind.qname.text: kind for kind in schema.types if kind.qname}
        self._roots = roots
        self._records: dict[Any, Record] = {}

    def named(self, name: str) -> Any:
        """Find a type by `{namespace}name`, or return None."""
        return self._named.get(name)

    def form(self, kind: Any) -> Form:
        if not isinstance(kind, xsd.ComplexType):
            return next((form for classes, form in _SIMPLE_FORMS if isinstance(kind, classes)), Form.ANYTHING)
        # zeep's public `attributes` fails on an array type, so its private property has to be used.
        is_array = kind.qname == f"{{{ENCODING}}}Array" or kind.resolve()._array_type
        return Form.ARRAY if is_array else Form.RECORD

    def record(self, kind: Any) -> Record:
        if kind not in self._records:
            whole = kind.resolve()
            content = next((particle for _, particle in whole.elements_nested), None)
            text = content.type if isinstance(content, xsd.Element) else None
            content = None if text else content
            members = {member.element.name: member for member in members_of(content)}
            taken = {*members, TEXT_KEY} if text else members.keys()
            named = (each for _, each in whole.attributes if each.name)
            attributes = {f"@{each.name}" if each.name in taken else each.name: each for each in named}
            self._records[kind] = Record(content, members, attributes, text)
        return self._records[kind]

    def array(self, kind: Any) -> tuple[Any, list[int]]:
        """For a SOAP-encoded array, its items' type and the dimensions of each level: `[][,]` gives [2, 1]."""
        declared = kind.resolve()._array_type
        item = (declared and declared.array_type) or xsd.AnyType()
        brackets = re.findall(r"\[[^\]]*\]", self._array_types.get(str(kind.qname), "")) or ["[]"]
        return item, [bracket.count(",") + 1 for bracket in reversed(brackets)]

    def derived(self, kind: Any) -> dict[str, Any]:
        """The types that may stand in for it, by their names."""
        return self._derived.get(str(kind.qname), {})

    def choices(self, kind: Any) -> list[str]:
        """The values that a simple type allows, which zeep does not keep. Empty if any is."""
        found = self._enumerations.get(str(kind.qname), set())
        return list(next(iter(found))) if len(found) == 1 else []

    def facets(self, kind: Any) -> dict[str, list[str]]:
        """The limits on a simple type and its bases, apart from its choices. zeep keeps none of them.

        A limit has no values if the types that share the name disagree on it.
        """
        found: dict[str, list[str]] = {}
        name, seen = str(getattr(kind, "qname", None)), set()
        while name not in seen and (nodes := self._simple_types.get(name)):
            seen.add(name)
            each = list(map(_own_facets, nodes))
            agree = all(other == each[0] for other in each)
            found = (each[0] if agree else {facet: [] for one in each for facet in one}) | found
            name = _base_of(nodes[0]) if len(nodes) == 1 else name
        return found

    @cached_property
    def _simple_types(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = defaultdict(list)
        for name, node in self._definitions("simpleType"):
            found[name].append(node)
        return found

    @cached_property
    def _derived(self) -> dict[str, dict[str, Any]]:
        derived: dict[str, dict[str, Any]] = defaultdict(dict)
        for kind in self._named.values():
            for base in kind.resolve().accepted_types[1:] if isinstance(kind, xsd.ComplexType) else ():
                if (name := getattr(getattr(base, "_xsd_type", None), "qname", None)) is not None:
                    derived[name.text][kind.qname.localname] = kind
        return derived

    @cached_property
    def _enumerations(self) -> dict[str, set[tuple[str, ...]]]:
        """zeep names a nameless type after its element, so one name may stand for several."""
        found: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for name, node in self._definitions("simpleType"):
            values = node.iterfind(f"{{{XSD}}}restriction/{{{XSD}}}enumeration")
            found[name].add(tuple(dict.fromkeys(value.get("value", "") for value in values)))
        return found

    @cached_property
    def _array_types(self) -> dict[str, str]:
        return {
            name: attribute.get(f"{{{WSDL}}}arrayType", "")
            for name, node in self._definitions("complexType")
            for attribute in node.iterfind(f"*/*/{{{XSD}}}attribute[@{{{WSDL}}}arrayType]")
        }

    def _definitions(self, tag: str) -> Iterator[tuple[str, Any]]:
        for schema in (schema for root in self._roots for schema in root.iter(f"{{{XSD}}}schema")):
            for node in schema.iter(f"{{{XSD}}}{tag}"):
                if name := node.get("name") or node.getparent().get("name"):
                    namespace = schema.get("targetNamespace")
                    yield f"{{{namespace}}}{name}" if namespace else name, node


def _own_facets(simple_type: Any) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for facet in simple_type.iterfind(f"{{{XSD}}}restriction/*[@value]"):
        if (name := local_name(facet)) not in ("enumeration", "whiteSpace"):
            found.setdefault(name, []).append(facet.get("value"))
    return found


def _base_of(simple_type: Any) -> str:
    if (restriction := simple_type.find(f"{{{XSD}}}restriction[@base]")) is None:
        return ""
    prefix, _, name = restriction.get("base").rpartition(":")
    return f"{{{restriction.nsmap.get(prefix or None)}}}{name}"


def members_of(
    particle: Any, optional: bool = False, repeated: bool = False, in_choice: bool = False
) -> Iterator[Member]:
    if particle is None or isinstance(particle, xsd.Any):
        return
    optional = optional or particle.min_occurs == 0
    if isinstance(particle, xsd.Element):
        yield Member(particle, optional or in_choice, repeated or particle.accepts_multiple, in_choice, repeated)
        return
    repeated = repeated or particle.accepts_multiple
    in_choice = in_choice or (isinstance(particle, xsd.Choice) and len(particle) > 1)
    for child in children_of(particle):
        yield from members_of(child, optional, repeated, in_choice)


def children_of(particle: Any) -> list[Any]:
    return [particle.child] if isinstance(particle, Group) else list(particle)


def local_name(node: Any) -> str:
    return etree.QName(node).localname
