"""Sends a stored operation, with the parameters as its variables."""

from collections.abc import Iterable, Mapping
from typing import Any

from graphql import get_introspection_query

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput, Problem, printable, suggestion
from reach_base.schemas import declared_names, object_schema
from registry.adapters.base import Attempt, Config, Login, Reply, Target
from registry.adapters.errors import BusinessRefusal, NotSent
from registry.adapters.graphql.operations import stored_operation
from registry.adapters.graphql.outcomes import reply_of
from registry.adapters.http.base import OverHttp
from registry.adapters.http.config_schemas import service_schema, text

_HEADERS = {"Content-Type": "application/json", "Accept": "application/graphql-response+json, application/json"}


class GraphqlAdapter(OverHttp):
    name = "graphql"
    description = "GraphQL services, by stored queries and mutations"
    service_schema = service_schema(
        "GraphQL URL",
        "Where operations are posted, such as https://crm.example/graphql.",
        refusal_codes={
            "title": "Refusal codes",
            "description": "Error codes, such as INSUFFICIENT_FUNDS, that always mean no, with nothing done.",
            "type": "array",
            "items": {"type": "string", "minLength": 1},
        },
    )
    endpoint_schema = object_schema(
        {
            "query": text("Operation", "One query or mutation. Its variables are the parameters.")
            | {"maxLength": 200_000}
        },
        "query",
    )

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
        """Which fields of a mutation's result are asked for makes no difference to what it does."""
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
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        variables = stored_operation(endpoint["query"]).variables
        return [Problem(printable(name), "is not a variable of the query") for name in params if name not in variables]

    def execute(self, attempt: Attempt) -> Reply:
        operation = stored_operation(attempt.endpoint["query"])
        if attempt.read_only and not operation.is_query:
            message = "This capability is a read, and its operation is a mutation."
            raise NotSent(message, code="read_only_violation", transient=False)
        body = exact_json.dumps({"query": operation.text, "variables": dict(attempt.params)})
        request, refusal_codes = self.request(attempt, "POST", "", _HEADERS, body), self.config.get("refusal_codes", ())
        return self.exchange(request, attempt, lambda response: reply_of(response, operation, refusal_codes))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        if path:
            super().probe(login, deadline, path)
        else:
            self._ask("{ __typename }", login, deadline)

    def discover(self, login: Login | None, deadline: Deadline) -> Any:
        """The result of introspection."""
        try:
            return self._ask(get_introspection_query(), login, deadline)
        except BusinessRefusal as error:
            error.message += " If introspection is off, import the schema's file."
            raise

    def _ask(self, query: str, login: Login | None, deadline: Deadline) -> Any:
        return self.execute(Attempt({"query": query}, {}, deadline, read_only=True, login=login)).value
