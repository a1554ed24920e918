"""Reads a GraphQL schema. Each query and mutation field becomes an operation, with its arguments as parameters."""

from itertools import count
from typing import Any

import graphql

from reach_base.problems import invalid, printable
from registry.importers.operations import Description, Operation
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import NamedSchemas, described, nullable, record
from registry.manifests.kinds.base import Document

_SCALARS: dict[str, Document] = {
    "String": {"type": "string"},
    "ID": {"type": ["string", "integer"]},
    "Int": {"type": "integer"},
    "Float": {"type": "number"},
    "Boolean": {"type": "boolean"},
}

# Beyond this, only the result's own values are asked for. Servers limit a query's cost, and models pay for each field.
MAX_FIELDS = 60
# A connection's wrappers are not what the caller wants, so they do not count as a level.
_WRAPPERS = ("edges", "node", "nodes", "pageInfo")
_MAX_WRAPPERS = 2


def read_schema(given: Any) -> Description:
    """Read the result of introspection, or the bytes of a file in the schema language."""
    schema, schemas = _built(given), NamedSchemas()
    roots = {"query": schema.query_type, "mutation": schema.mutation_type}
    operations = [
        _operation(schema, schemas, kind, name, field)
        for kind, root in roots.items()
        for name, field in (root.fields if root else {}).items()
    ]
    return Description("GraphQL", "", "", None, operations)


def _built(given: Any) -> graphql.GraphQLSchema:
    try:
        if isinstance(given, bytes):
            # Files of a federated or annotated schema use directives that they do not declare.
            return graphql.build_schema(given.decode("utf-8-sig"), assume_valid=True)
        return graphql.build_client_schema(given, assume_valid=True)
    except UnicodeDecodeError:
        cause = "is not UTF-8 text"
    except graphql.GraphQLError as error:
        place = f" (line {error.locations[0].line})" if error.locations else ""
        cause = f"is not a valid GraphQL schema{place}: {printable(error.message, 200)}"
    except (TypeError, LookupError, AttributeError, ValueError, RecursionError) as error:
        cause = f"is not a valid GraphQL schema: {printable(str(error), 200)}"
    raise invalid(cause)


def _operation(schema: graphql.GraphQLSchema, schemas: NamedSchemas, kind: str, name: str, field: Any) -> Operation:
    operation = Operation(kind, name, identifier=name, description=describe_operation("", field.description or ""))
    operation.tags = [kind, *(["deprecated"] if field.deprecation_reason is not None else [])]
    with operation.skipped_if_unusable():
        operation.input_schema = schemas.bundle(_inputs(schemas, field.args))
        variables = ", ".join(f"${each}: {_variable_type(argument)}" for each, argument in field.args.items())
        arguments = ", ".join(f"{each}: ${each}" for each in field.args)
        call = f"{name}({arguments})" if arguments else name
        head = f"{kind} {name}({variables})" if variables else f"{kind} {name}"
        operation.endpoint = {"query": f"{head} {{ {call}{selection(schema, field.type)} }}"}
    return operation


def _variable_type(argument: Any) -> str:
    """Return the variable's type, which is nullable if the argument has a default."""
    return str(argument.type if graphql.is_required_argument(argument) else graphql.get_nullable_type(argument.type))


def _inputs(schemas: NamedSchemas, inputs: dict[str, Any]) -> Document:
    properties = {name: described(_value(schemas, each.type), each.description) for name, each in inputs.items()}
    return record(properties, [name for name, each in inputs.items() if graphql.is_required_argument(each)])


def _value(schemas: NamedSchemas, declared: Any) -> Document:
    kind = graphql.get_nullable_type(declared)
    if graphql.is_list_type(kind):
        schema = {"type": "array", "items": _value(schemas, kind.of_type)}
    elif graphql.is_input_object_type(kind):
        return schemas.reference(kind.name, lambda: _inputs(schemas, kind.fields))
    elif graphql.is_enum_type(kind):
        schema = {"type": "string", "enum": list(kind.values)}
    else:
        schema = _SCALARS.get(kind.name) or described({"description": f"({kind.name})"}, kind.description)
    # To a mutation, null often means "clear this field".
    return nullable(schema) if kind is declared else schema


class _TooMany(Exception):
    pass


def selection(schema: graphql.GraphQLSchema, result: Any) -> str:
    """Write what a query asks for: the result's own values, and those of the objects next to it. Empty for a scalar."""
    if graphql.is_leaf_type(kind := graphql.get_named_type(result)):
        return ""
    for levels, limit in ((2, MAX_FIELDS), (1, 10 * MAX_FIELDS)):
        try:
            return _Selector(schema, limit).braces(kind, levels, _MAX_WRAPPERS) or " { __typename }"
        except _TooMany:
            continue
    return " { __typename }"


class _Selector:
    def __init__(self, schema: graphql.GraphQLSchema, limit: int) -> None:
        self._roots = (schema.query_type, schema.mutation_type)
        self._limit, self._counted = limit, count(1)

    def braces(self, kind: Any, levels: int, wrappers: int) -> str:
        parts = self._members(kind, levels, wrappers) if graphql.is_union_type(kind) else None
        parts = parts or [name + inner for name, inner in self._fields(kind, levels, wrappers).items()]
        return f" {{ {' '.join(parts)} }}" if parts else ""

    def _fields(self, kind: Any, levels: int, wrappers: int) -> dict[str, str]:
        chosen = {}
        for name, field in getattr(kind, "fields", {}).items():
            inner, wraps = graphql.get_named_type(field.type), bool(wrappers) and name in _WRAPPERS
            if field.deprecation_reason is not None or any(map(graphql.is_required_argument, field.args.values())):
                continue
            if next(self._counted) > self._limit:
                raise _TooMany
            # An object field with arguments is usually a long list to be paged through.
            near = (wraps or levels > 1) and not field.args and inner not in self._roots
            if graphql.is_leaf_type(inner):
                chosen[name] = ""
            elif near and (below := self.braces(inner, levels - (not wraps), wrappers - wraps)):
                chosen[name] = below
        return chosen

    def _members(self, union: Any, levels: int, wrappers: int) -> list[str]:
        """Select from each member of a union. A name that members use for different types gets an alias."""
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
