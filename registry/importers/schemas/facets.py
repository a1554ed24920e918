"""Restates the limits of an XML Schema simple type in JSON Schema. Past one, a write gets a fault and ends unknown."""

import re
from decimal import Decimal
from typing import Any

from zeep import xsd

from reach_base import exact_json
from registry.adapters.soap.types import Form, Types
from registry.importers.schemas.conversion import plain_keywords
from registry.manifests.kinds.base import Document

# Each before the types that it is derived from.
_RANGES: dict[type, tuple[int | None, int | None]] = {
    xsd.Byte: (-(2**7), 2**7 - 1),
    xsd.Short: (-(2**15), 2**15 - 1),
    xsd.Int: (-(2**31), 2**31 - 1),
    xsd.Long: (-(2**63), 2**63 - 1),
    xsd.UnsignedByte: (0, 2**8 - 1),
    xsd.UnsignedShort: (0, 2**16 - 1),
    xsd.UnsignedInt: (0, 2**32 - 1),
    xsd.UnsignedLong: (0, 2**64 - 1),
    xsd.PositiveInteger: (1, None),
    xsd.NonNegativeInteger: (0, None),
    xsd.NegativeInteger: (None, -1),
    xsd.NonPositiveInteger: (None, 0),
}
_OF_NUMBERS = {
    "minInclusive": ("minimum",),
    "maxInclusive": ("maximum",),
    "minExclusive": ("exclusiveMinimum",),
    "maxExclusive": ("exclusiveMaximum",),
}
_OF_TEXT = {"length": ("minLength", "maxLength"), "minLength": ("minLength",), "maxLength": ("maxLength",)}
# What means something else in JSON Schema's dialect: wider classes, subtraction, and ^ or $ as plain characters.
_OTHER_DIALECT = re.compile(r"\\[^dsnrt\\|.?*+(){}\[\]-]|-\[|(?<!\[)\^|\$|\\-(?![^\[]*\])")
_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")


def limits_of(types: Types, kind: Any) -> tuple[Document, list[str]]:
    """Return the keywords for a type's limits, and the names of the facets that have none."""
    form, facets = types.form(kind), types.facets(kind)
    low, high = next((bounds for each, bounds in _RANGES.items() if isinstance(kind, each)), (None, None))
    keywords: Document = {name: bound for name, bound in (("minimum", low), ("maximum", high)) if bound is not None}
    is_number, is_text = form in (Form.INTEGER, Form.NUMBER), isinstance(kind, xsd.String)
    lost = []
    for facet, values in facets.items():
        names = (_OF_NUMBERS if is_number else _OF_TEXT if is_text else {}).get(facet, ())
        stated = dict.fromkeys(names, values[0]) if values else {}
        if facet == "pattern" and is_text and values and not any(map(_OTHER_DIALECT.search, values)):
            stated = {"pattern": f"^({'|'.join(values)})$"}
        keywords |= (kept := plain_keywords(stated))
        lost += [] if kept else [facet]
    choices = types.choices(kind)
    if is_number and choices and all(map(_NUMBER.fullmatch, choices)):
        numbers = [exact_json.loads(str(Decimal(choice))) for choice in choices]
        keywords = {"enum": list(dict.fromkeys(numbers))}
    elif isinstance(kind, xsd.ListType) and (words := types.choices(kind.item_type)):
        escaped = (re.sub(r"[$^\\.*+?()[\]{}|/]", r"\\\g<0>", word) for word in words)
        keywords["pattern"] = f"^(({'|'.join(escaped)})( |$))*$"
    return keywords, sorted(lost)
