"""A capability's checked shaping fields, parsed once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from reach_base.field_paths import Path, Placeholder, Tree, parse_path, parse_template, tree_of
from reach_base.schemas import Schema


@dataclass(frozen=True)
class Mask:
    """Hides what is at `path`: all of it, or what the pattern or preset finds there."""

    path: Path
    pattern: str = ""
    preset: str = ""

    @classmethod
    def of(cls, entry: str | dict[str, str]) -> "Mask":
        rule = {"field": entry} if isinstance(entry, str) else entry
        path = parse_path(rule["field"]) if "field" in rule else ()
        return cls(path, rule.get("pattern", ""), rule.get("preset", ""))

    @property
    def hides_all(self) -> bool:
        """Whether it has arrived at its field, and hides everything there."""
        return not (self.path or self.pattern or self.preset)


Masks = tuple[Mask, ...]


def masks_below(masks: Masks, name: str | None) -> Masks:
    """The masks as one field of an object sees them. None is a field that no path names."""
    return tuple(
        replace(mask, path=mask.path[1:]) if mask.path else mask
        for mask in masks
        if not mask.path or mask.path[0] == name
    )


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
