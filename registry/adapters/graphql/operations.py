"""A stored operation's text, parsed."""

from dataclasses import dataclass
from functools import lru_cache

from graphql import GraphQLError, OperationType, parse, print_ast
from graphql.language import FragmentDefinitionNode, NonNullTypeNode, OperationDefinitionNode, SelectionSetNode
from graphql.language.ast import FieldNode

from reach_base.problems import InvalidInput, Problem, printable

MAX_TOKENS = 50_000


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
    """Raises `InvalidInput`."""
    try:
        document = parse(text, no_location=True, max_tokens=MAX_TOKENS)
        printed = print_ast(document)
    except GraphQLError as error:
        place = f" (line {error.locations[0].line})" if error.locations else ""
        raise _invalid(f"is not valid GraphQL{place}: {printable(error.message, 200)}") from None
    except RecursionError:
        raise _invalid("is nested too deeply") from None
    operations = [each for each in document.definitions if not isinstance(each, FragmentDefinitionNode)]
    if len(operations) != 1 or not isinstance(operation := operations[0], OperationDefinitionNode):
        raise _invalid("must hold exactly one query or mutation, and any fragments that it uses")
    if operation.operation is OperationType.SUBSCRIPTION:
        raise _invalid("is a subscription; only queries and mutations can be called")
    variables = {
        each.variable.name.value: isinstance(each.type, NonNullTypeNode) and each.default_value is None
        for each in operation.variable_definitions or ()
    }
    is_query = operation.operation is OperationType.QUERY
    return StoredOperation(printed, is_query, variables, _field_names(operation.selection_set))


def _field_names(selected: SelectionSetNode) -> tuple[str, ...]:
    fields = [each.name.value for each in selected.selections if isinstance(each, FieldNode)]
    return tuple(fields) if len(fields) == len(selected.selections) else ()


def _invalid(cause: str) -> InvalidInput:
    return InvalidInput(Problem("query", cause))
