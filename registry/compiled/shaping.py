"""A capability's checked shaping fields, parsed once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reach_base.field_paths import Path, Placeholder, Tree, parse_path, parse_template, tree_of
from reach_base.redaction import REMEMBERED_NAME_LENGTH
from reach_base.schemas import Schema
from registry.compiled.masks import Mask, Masks, masks_at_top, masks_below, plain_name

# Every reply has the same few keys, unless its keys are data.
_MAX_KNOWN_FIELDS = 2000


@dataclass(frozen=True)
class Shaping:
    # From a field's path in the service's reply to its new name.
    renames: dict[Path, str]
    output_schema: dict[str, Any] | None
    masks: Masks
    kept: Tree
    template: list[str | Placeholder]

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Shaping":
        return cls(
            {parse_path(old): parse_path(new)[0] for old, new in (fields.get("rename") or {}).items()},
            fields.get("output_schema"),
            tuple(map(Mask.of, fields.get("mask") or ())),
            tree_of(map(parse_path, fields.get("summary_fields") or ())),
            parse_template(fields.get("summary_template") or ""),
        )

    @cached_property
    def validator(self) -> Schema:
        return Schema(self.output_schema or {})

    @cached_property
    def declared_names(self) -> frozenset[str]:
        """The names of fields anywhere in the output schema. Any other key of a reply may be data."""
        return frozenset(_declared(self.output_schema))

    @cached_property
    def masks_at_top(self) -> Masks:
        return masks_at_top(self.masks)

    def masks_below(self, masks: Masks, key: str | None) -> Masks:
        """The masks as one field of an object sees them. None is a field that could have any name."""
        if key is None:
            return masks_below(masks, None)
        if (below := self._known_below.get((masks, key))) is None:
            name = plain_name(key)
            below = masks_below(masks, [name, *(new for old, new in self._missed_renames if old == name)])
            if len(key) <= REMEMBERED_NAME_LENGTH and len(self._known_below) < _MAX_KNOWN_FIELDS:
                self._known_below[masks, key] = below
        return below

    @cached_property
    def masked_names(self) -> dict[Path, set[str]]:
        """For each end of a masked path, the plain names that its field can have alone: `salary`, `customersalary`."""
        ends = {mask.path[start:] for mask in self.masks_at_top for start in range(len(mask.path))}
        return {end: self.with_old_names(end[-1]) | {"".join(end[at:]) for at in range(len(end))} for end in ends}

    def with_old_names(self, name: str) -> set[str]:
        """A plain name, and those that the service may send that field under."""
        return {name, *(old for old, new in self._plain_renames if new == name)}

    @cached_property
    def _known_below(self) -> dict[tuple[Masks, str], Masks]:
        return {}

    @cached_property
    def _plain_renames(self) -> set[tuple[str, str]]:
        return {(plain_name(old[-1]), plain_name(new)) for old, new in self.renames.items()}

    @cached_property
    def _missed_renames(self) -> set[tuple[str, str]]:
        """`rename` misses a field that is wrapped or spelt otherwise. A name that it gives is not such a field's."""
        given = {new for _, new in self._plain_renames}
        return {(old, new) for old, new in self._plain_renames if old not in given}

    def new_path(self, old: Path) -> Path:
        return tuple(self.renames.get(old[: depth + 1], name) for depth, name in enumerate(old))


def _declared(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        for keyword in ("properties", "required"):
            if isinstance(names := part.get(keyword), dict | list):
                yield from (name for name in names if isinstance(name, str))
        part = list(part.values())
    for child in part if isinstance(part, list) else ():
        yield from _declared(child)
