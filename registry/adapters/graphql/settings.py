"""The settings of the GraphQL adapter, and their checks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from graphql import GraphQLError, OperationType, language, parse, print_ast

from reach_base.problems import InvalidInput, Problem, printable, suggestion
from reach_base.schemas import declared_names, object_schema
from registry.adapters.base import Config, Params, Target
from registry.adapters.fields import list_of, text
from registry.adapters.http.config_schemas import service_schema
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.placeholders import invalid_field

MAX_TOKENS = 50_000

_ENDPOINT = {"query": text("Operation", "One query or mutation. Its variables are the parameters.", maxLength=200_000)}


class GraphqlSettings(HttpServiceSettings):
    name = "graphql"
    description = "GraphQL services, by stored queries and mutations"
    service_schema = service_schema(
        "GraphQL URL",
        "Where operations are posted, such as https://crm.example/graphql.",
        refusal_codes=list_of(
            "Refusal codes",
            "Error codes, such as INSUFFICIENT_FUNDS, that always mean no, with nothing done.",
            {"type": "string", "minLength": 1},
        ),
    )
    endpoint_schema = object_schema(_ENDPOINT, "query")

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        try:
            return "read" if stored_operation(endpoint.get("query", "")).is_query else "write"
        except InvalidInput:
            return "write"

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if action == "read" and cls.default_action(endpoint) != "read":
            yield "cannot be read, as its operation is a mutation"

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        """Identify an operation by its top field, since the choice of result fields does not change its effect."""
        operation = stored_operation(endpoint["query"])
        field = operation.fields[0] if len(operation.fields) == 1 else None
        return Target(cls.server(config), (cls.default_action(endpoint), field))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        try:
            variables = stored_operation(endpoint["query"]).variables
        except InvalidInput as error:
            return error.problems
        unused = [name for name in declared_names(input_schema) if name not in variables]
        unfilled = [name for name in variables if variables[name] and name not in input_schema.get("required", ())]
        return [
            *(Problem("query", f"has no variable ${printable(name)}{suggestion(name, variables)}") for name in unused),
            *(Problem("query", f"${name} needs a value, so input_schema must require '{name}'") for name in unfilled),
        ]

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        return True

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        variables = stored_operation(endpoint["query"]).variables
        return [Problem(printable(name), "is not a variable of the query") for name in params if name not in variables]


@dataclass(frozen=True)
class StoredOperation:
    # Printed from the parsed form, so a server whose parser differs finds nothing hidden in a comment.
    text: str
    is_query: bool
    # Each with whether it needs a value.
    variables: dict[str, bool]
    # The names of the fields at its top, or nothing if fragments hide them.
    fields: tuple[str, ...]


@lru_cache(maxsize=4096)
def stored_operation(text: str) -> StoredOperation:
    """Parse an endpoint's query. Raises `InvalidInput`."""
    try:
        document = parse(text, no_location=True, max_tokens=MAX_TOKENS)
        printed = print_ast(document)
    except GraphQLError as error:
        place = f" (line {error.locations[0].line})" if error.locations else ""
        raise invalid_field("query", f"is not valid GraphQL{place}: {printable(error.message, 200)}") from None
    except RecursionError:
        raise invalid_field("query", "is nested too deeply") from None
    operations = [each for each in document.definitions if not isinstance(each, language.FragmentDefinitionNode)]
    if len(operations) != 1 or not isinstance(operation := operations[0], language.OperationDefinitionNode):
        raise invalid_field("query", "must hold exactly one query or mutation, and any fragments that it uses")
    if operation.operation is OperationType.SUBSCRIPTION:
        raise invalid_field("query", "is a subscription; only queries and mutations can be called")
    variables = {
        each.variable.name.value: isinstance(each.type, language.NonNullTypeNode) and each.default_value is None
        for each in operation.variable_definitions or ()
    }
    is_query = operation.operation is OperationType.QUERY
    selected = operation.selection_set.selections
    fields = tuple(each.name.value for each in selected if isinstance(each, language.FieldNode))
    return StoredOperation(printed, is_query, variables, fields if len(fields) == len(selected) else ())
