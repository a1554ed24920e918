"""A capability's checked shaping fields, parsed once."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from reach_base.long_text import folded
from reach_base.redaction.secrets import REMEMBERED_NAME_LENGTH
from reach_base.schemas import Schema
from reach_base.text.field_paths import Path, Placeholder, Tree, parse_path, parse_template, tree_of

SEPARATORS = " _.-"
# What services put between an object and its fields: JSON:API, GraphQL connections, OData, Jira, HubSpot and others.
_WRAPPERS = frozenset(
    (
        *("data", "attributes", "fields", "properties", "edges", "node", "nodes", "value", "values", "payload", "body"),
        *("result", "results", "item", "items", "record", "records", "rows", "list", "content", "embedded"),
    )
)


# Every reply has the same few keys, unless its keys are data.
_MAX_KNOWN_FIELDS = 2000


# What a capability's `mask` hides, and how its paths are followed through a reply.
# A path that misses its field leaks it, so paths are followed generously: from any depth, through the usual wrappers,
# and whatever the case and separators of the names.
class Mask(NamedTuple):
    """Hides what is at `path`: all of it, or what the pattern or preset finds there."""

    path: Path
    pattern: str = ""
    preset: str = ""
    # The path as the owner wrote it. `path` gets shorter as it is followed.
    field: str = ""
    # Whether the path may begin here or at any depth below.
    floats: bool = False

    @classmethod
    def of(cls, entry: str | dict[str, str]) -> "Mask":
        rule = {"field": entry} if isinstance(entry, str) else entry
        path = parse_path(rule["field"]) if "field" in rule else ()
        return cls(path, rule.get("pattern", ""), rule.get("preset", ""), rule.get("field", ""))

    @property
    def hides_all(self) -> bool:
        """Whether it has arrived at its field, and hides everything there."""
        return not (self.path or self.pattern or self.preset)


Masks = tuple[Mask, ...]


def without_separators(text: str) -> str:
    for separator in SEPARATORS:
        text = text.replace(separator, "")
    return text


def plain_name(name: str) -> str:
    """`netPay`, `NET_PAY` and `Net Pay` all become `netpay`."""
    return without_separators(folded(name)) or name


def masks_below(masks: Masks, names: Collection[str] | None) -> Masks:
    """The masks as one field of an object sees them. `names` are its plain names, or None if it could have any."""
    below = {each for mask in masks for each in _followed(mask, names)}
    # In one order, so that a recursive schema or reply comes back to masks that are already known.
    return tuple(sorted(below))


def _followed(mask: Mask, names: Collection[str] | None) -> Iterator[Mask]:
    """Yield what a mask becomes inside a field: itself if it goes on looking, and the rest of a path that matched."""
    if not mask.path or mask.floats or names is None or not _WRAPPERS.isdisjoint(names):
        yield mask
    for steps in range(1, len(mask.path) + 1):
        # A flat reply has `customer_salary` for `customer.salary`.
        if names is None or "".join(mask.path[:steps]) in names:
            yield mask._replace(path=mask.path[steps:], floats=False)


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
        """The masks as the whole reply sees them, with plain names in their paths."""
        plain = [mask._replace(path=tuple(map(plain_name, mask.path))) for mask in self.masks]
        return (*plain, *(mask._replace(floats=True) for mask in plain if mask.path))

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
        """Translate a path in the service's reply into the path after renaming."""
        return tuple(self.renames.get(old[: depth + 1], name) for depth, name in enumerate(old))


def _declared(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        for keyword in ("properties", "required"):
            if isinstance(names := part.get(keyword), dict | list):
                yield from (name for name in names if isinstance(name, str))
        part = list(part.values())
    for child in part if isinstance(part, list) else ():
        yield from _declared(child)
