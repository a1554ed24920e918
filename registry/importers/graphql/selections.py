"""Chooses what a drafted operation asks for: the result's own values, and those of the objects next to it."""

from itertools import count
from typing import Any

from graphql import GraphQLSchema, get_named_type, is_leaf_type, is_required_argument, is_union_type

# Beyond this, only the result's own values are asked for. Servers limit a query's cost, and models pay for each field.
MAX_FIELDS = 60
# A connection's wrappers are not what the caller wants, so they do not count as a level.
_WRAPPERS = ("edges", "node", "nodes", "pageInfo")
_MAX_WRAPPERS = 2


class _TooMany(Exception):
    pass


def selection(schema: GraphQLSchema, result: Any) -> str:
    """With a space before it, and empty for a plain value."""
    if is_leaf_type(kind := get_named_type(result)):
        return ""
    for levels, limit in ((2, MAX_FIELDS), (1, 10 * MAX_FIELDS)):
        try:
            return _Selector(schema, limit).braces(kind, levels, _MAX_WRAPPERS) or " { __typename }"
        except _TooMany:
            continue
    return " { __typename }"


class _Selector:
    def __init__(self, schema: GraphQLSchema, limit: int) -> None:
        self._roots = (schema.query_type, schema.mutation_type)
        self._limit, self._counted = limit, count(1)

    def braces(self, kind: Any, levels: int, wrappers: int) -> str:
        parts = self._members(kind, levels, wrappers) if is_union_type(kind) else None
        parts = parts or [name + inner for name, inner in self._fields(kind, levels, wrappers).items()]
        return f" {{ {' '.join(parts)} }}" if parts else ""

    def _fields(self, kind: Any, levels: int, wrappers: int) -> dict[str, str]:
        chosen = {}
        for name, field in getattr(kind, "fields", {}).items():
            inner, wraps = get_named_type(field.type), bool(wrappers) and name in _WRAPPERS
            if field.deprecation_reason is not None or any(map(is_required_argument, field.args.values())):
                continue
            if next(self._counted) > self._limit:
                raise _TooMany
            # An object field with arguments is usually a long list to be paged through.
            near = (wraps or levels > 1) and not field.args and inner not in self._roots
            if is_leaf_type(inner):
                chosen[name] = ""
            elif near and (below := self.braces(inner, levels - (not wraps), wrappers - wraps)):
                chosen[name] = below
        return chosen

    def _members(self, union: Any, levels: int, wrappers: int) -> list[str]:
        """Members may use one name for fields of different types, which is valid only under an alias."""
        parts, shapes = ["__typename"], dict[str, str]()
        for member in union.types:
            fields = []
            for name, inner in self._fields(member, levels, wrappers).items():
                shape = str(member.fields[name].type)
                alias = "" if shapes.setdefault(name, shape) == shape else f"{member.name}_{name}: "
                fields.append(alias + name + inner)
            if fields:
                parts.append(f"... on {member.name} {{ {' '.join(fields)} }}")
        return parts
