"""Finds the limits in a description's schemas that a draft does not keep, so that whoever imports it is told."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from reach_base.problems import printable
from registry.importers.operations import Unusable
from registry.importers.schemas import conversion
from registry.importers.schemas.conversion import ONE_SCHEMA, SCHEMA_LISTS, References, is_reference, plain_keywords
from registry.importers.sources import as_flag, as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document

MAX_NOTES = 20

# What each keyword's value has to be. One that `plain_keywords` did not keep was something else.
_EXPECTED = {
    **dict.fromkeys(conversion.BOUNDS, "a plain number like 5000"),
    **dict.fromkeys(conversion.COUNTS, "a whole number of 0 or more"),
    "multipleOf": "a number above 0",
    "pattern": "a valid regular expression",
    "enum": "a list of choices",
    "uniqueItems": "true or false",
    "type": "a known type",
}
_NOT_IMPORTED = {
    *("dependencies", "dependentSchemas", "unevaluatedProperties", "unevaluatedItems", "additionalItems"),
    "$dynamicRef",
}
_FLAGS = ("true", "false", "yes", "no", "on", "off")
_LIMITS = {name.lower(): name for name in (*_EXPECTED, "required", "const", "additionalProperties") if name != "type"}
_READ = {*_EXPECTED, *_LIMITS.values(), *ONE_SCHEMA, *SCHEMA_LISTS, "properties", "patternProperties"}

# The name of the nearest field, the keyword and the reason.
Omission = tuple[str, str, str]


class Omissions:
    def __init__(self, references: References) -> None:
        self._references = references
        # For each reference: its own omissions, and the references that it uses, each with the field that does.
        self._known: dict[str, tuple[list[Omission], dict[str, str]]] = {}

    def notes(self, schemas: Iterable[tuple[str, Any]], parameters: Iterable[Document] = ()) -> list[str]:
        """Describe the limits lost from these schemas and their references, and those misplaced beside a parameter."""
        found: list[Omission] = [
            (as_text(parameter.get("name")), keyword, "it stands beside the schema and not in it")
            for parameter in parameters
            for keyword in parameter
            if keyword in _EXPECTED and keyword not in as_mapping(parameter.get("schema")) and keyword != "type"
        ]
        used: dict[str, str] = {}
        for name, schema in schemas:
            found += _walk(schema, name, used)
        pending = list(used)
        for reference in pending:
            own, further = self._definition(reference)
            found += [(name or used[reference], keyword, reason) for name, keyword, reason in own]
            for other in (other for other in further if other not in used):
                used[other] = further[other] or used[reference]
                pending.append(other)
        notes = [
            f"'{printable(keyword)}' of '{printable(name)}' is not checked, as {reason}"
            for name, keyword, reason in dict.fromkeys(found)
        ]
        return notes[:MAX_NOTES] + [f"{len(notes) - MAX_NOTES} more limits are not checked"] * (len(notes) > MAX_NOTES)

    def _definition(self, reference: str) -> tuple[list[Omission], dict[str, str]]:
        if reference not in self._known:
            own, used = self._known[reference] = [], {}
            # A broken reference in a part that is sent has already made the operation unusable.
            with suppress(Unusable):
                own += _walk(self._references.target(reference), "", used)
        return self._known[reference]


def _walk(raw: Any, name: str, used: dict[str, str]) -> Iterator[Omission]:
    if not isinstance(raw, dict) or as_flag(raw.get("readOnly")):
        return
    if is_reference(raw):
        used.setdefault(raw["$ref"], name)
    kept = plain_keywords({keyword: raw[keyword] for keyword in _EXPECTED if keyword in raw})
    for keyword, value in raw.items():
        if keyword not in kept and value is not None and (reason := _reason(keyword, value, kept)):
            yield name, keyword, reason
    for field, part in as_mapping(raw.get("properties")).items():
        yield from _walk(part, field, used)
    parts = [*map(raw.get, ONE_SCHEMA), *as_mapping(raw.get("patternProperties")).values()]
    for part in parts + [each for keyword in SCHEMA_LISTS for each in as_list(raw.get(keyword))]:
        yield from _walk(part, name, used)


def _reason(keyword: str, value: Any, kept: Document) -> str | None:
    """Say why a keyword was not kept, or return None if nothing was lost."""
    shown = f"'{printable(text, 40)}'" if (text := as_text(value)) else "its value"
    is_flag = text.lower() in _FLAGS
    if keyword in ("minimum", "maximum") and f"exclusive{keyword.title()}" in kept and plain_keywords({keyword: value}):
        return None  # OpenAPI 3.0's way to write an exclusive bound.
    if keyword in _EXPECTED:
        says_nothing = value == [] or (is_flag and keyword.startswith(("exclusive", "unique")))
        return None if says_nothing else f"{shown} is not {_EXPECTED[keyword]}"
    if keyword == "required" and not (is_flag or isinstance(value, list)):
        return f"{shown} is not a list of names"
    if keyword == "items" and isinstance(value, list):
        return "its value is not one schema"
    if keyword in _NOT_IMPORTED:
        return None if value is True else "it is not imported"
    if keyword not in _READ and (meant := _limit_meant_by(keyword[:40])):
        return f"it is not a keyword; did you mean '{meant}'?"
    return None


@lru_cache(maxsize=1024)
def _limit_meant_by(keyword: str) -> str | None:
    if keyword.startswith("x-"):
        return None
    spelt = {"min": "minimum", "max": "maximum"}.get(keyword, keyword.lower())
    return next((_LIMITS[name] for name in get_close_matches(spelt, _LIMITS, n=1, cutoff=0.85)), None)
