"""What a capability's `mask` hides, and how its paths are followed through a reply.

A path that misses its field leaks it, so paths are followed generously: from any depth, through the usual wrappers,
and whatever the case and separators of the names.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from reach_base.field_paths import Path, parse_path

SEPARATORS = re.compile(r"[ _.-]")
# What services put between an object and its fields: JSON:API, GraphQL connections, OData, Jira, HubSpot and others.
_WRAPPERS = frozenset(
    (
        *("data", "attributes", "fields", "properties", "edges", "node", "nodes", "value", "values", "payload", "body"),
        *("result", "results", "item", "items", "record", "records", "rows", "list", "content", "embedded"),
    )
)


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


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def plain_name(name: str) -> str:
    """`netPay`, `NET_PAY` and `Net Pay` all become `netpay`."""
    return SEPARATORS.sub("", folded(name)) or name


def masks_at_top(declared: Masks) -> Masks:
    """The masks as the whole reply sees them, with plain names in their paths."""
    plain = [mask._replace(path=tuple(map(plain_name, mask.path))) for mask in declared]
    return (*plain, *(mask._replace(floats=True) for mask in plain if mask.path))


def masks_below(masks: Masks, names: Collection[str] | None) -> Masks:
    """The masks as one field of an object sees them. `names` are its plain names, or None if it could have any."""
    below = {each for mask in masks for each in _followed(mask, names)}
    # In one order, so that a recursive schema or reply comes back to masks that are already known.
    return tuple(sorted(below))


def _followed(mask: Mask, names: Collection[str] | None) -> Iterator[Mask]:
    if not mask.path or mask.floats or names is None or not _WRAPPERS.isdisjoint(names):
        yield mask
    for steps in range(1, len(mask.path) + 1):
        # A flat reply has `customer_salary` for `customer.salary`.
        if names is None or "".join(mask.path[:steps]) in names:
            yield mask._replace(path=mask.path[steps:], floats=False)
