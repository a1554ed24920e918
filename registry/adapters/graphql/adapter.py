"""The GraphQL adapter: sends a stored operation with the parameters as variables, and judges its `errors`."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from graphql import get_introspection_query

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Response
from registry.adapters import errors
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.graphql.settings import GraphqlSettings, StoredOperation, stored_operation
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp

_HEADERS = {"Content-Type": "application/json", "Accept": "application/graphql-response+json, application/json"}

# GraphQL keeps names with two underscores for itself, so no field of the data has this one.
ERRORS = "__errors"

_LOGIN_CODES = {"UNAUTHENTICATED", "INVALID_JWT"}
_THROTTLE_CODES = {"THROTTLED", "RATE_LIMITED"}
# Servers give these on purpose. Any other code may be that of an exception that nothing caught.
_REFUSAL_CODES = {
    *("BAD_USER_INPUT", "BAD_REQUEST", "FORBIDDEN", "UNAUTHORIZED", "PERMISSION_DENIED", "ACCESS_DENIED", "NOT_FOUND"),
    *("GRAPHQL_PARSE_FAILED", "GRAPHQL_VALIDATION_FAILED", "VALIDATION_FAILED", "VALIDATIONERROR"),
}
_CRASH_CODES = re.compile("INTERNAL|UNEXPECTED|UNAVAILABLE|TIMEOUT|DEADLINE|DOWNSTREAM|SUBREQUEST")
_CRASH_WORDS = re.compile("(?i)cannot return null|internal (server )?error|unexpected error")
# With a path, these say that a resolver returned what does not fit the schema. Without, that a variable does not.
_MISFIT_WORDS = re.compile(
    r"(?i)non.?null\w* type|cannot represent|can't serialize|expected (iterable|value of type)|abstract type"
)


class GraphqlAdapter(GraphqlSettings, OverHttp):
    def execute(self, attempt: Attempt) -> Reply:
        operation = stored_operation(attempt.endpoint["query"])
        if attempt.read_only and not operation.is_query:
            message = "This capability is a read, and its operation is a mutation."
            raise errors.NotSent(message, code="read_only_violation", transient=False)
        body = exact_json.dumps({"query": operation.text, "variables": dict(attempt.params)})
        codes = self.config.get("refusal_codes", ())
        return self.http.exchange(attempt, body, _HEADERS, lambda response: _reply_of(response, operation, codes))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        if path:
            super().probe(login, deadline, path)
        else:
            self._ask("{ __typename }", login, deadline)

    def discover(self, login: Login | None, deadline: Deadline) -> Any:
        """Fetch the schema by introspection."""
        try:
            return self._ask(get_introspection_query(), login, deadline)
        except errors.BusinessRefusal as error:
            error.message += " If introspection is off, import the schema's file."
            raise

    def _ask(self, query: str, login: Login | None, deadline: Deadline) -> Any:
        return self.execute(Attempt({"query": query}, {}, deadline, read_only=True, login=login)).value


def _reply_of(response: Response, operation: StoredOperation, refusal_codes: Iterable[str]) -> Reply:
    # Some servers answer 400 whenever the data is null, whatever has run.
    bad_request = response.status == HTTPStatus.BAD_REQUEST
    answer = outcomes.evidence_of(response) if bad_request else outcomes.reply_of(response, "json", []).value
    data, reported = (answer.get("data"), answer.get("errors") or []) if isinstance(answer, dict) else (None, [])
    well_formed = isinstance(reported, list) and all(isinstance(error, dict) for error in reported)
    if bad_request and not (well_formed and reported):
        raise outcomes.status_error(response)
    if not (well_formed and (isinstance(data, dict) or (data is None and reported))):
        raise outcomes.unexpected_reply(response, "The reply is not a GraphQL response.")
    if not reported:
        return Reply(data)
    answered = [value is not None for name, value in (data or {}).items() if name != "__typename"]
    if data and answered and (any if operation.is_query else all)(answered):
        return Reply(data | {ERRORS: reported}, truncated=f"some fields failed and are null; see {ERRORS}")
    raise _failure(response, answer, operation, any(answered), set(map(_normalised, refusal_codes)))


def _failure(
    response: Response, answer: dict[str, Any], operation: StoredOperation, partly_done: bool, own_refusals: set[str]
) -> errors.AdapterError:
    """Choose the error for a reply with `errors`. A mutation counts as refused only if no part of it can have run."""
    reported = answer["errors"]
    evidence: dict[str, Any] = {"status": response.status, "body": answer}
    codes = set(map(_code, reported))
    paths = [error["path"] for error in reported if isinstance(error.get("path"), list)]
    started = bool(paths) or answer.get("data") is not None
    # Null data also hides the result of a field that ran before the one that failed.
    ran = partly_done or any(len(path) > 1 for path in paths) or (started and len(operation.fields) != 1)
    if ran and not operation.is_query:
        return errors.ServiceFault("The mutation ran, at least in part, and then failed.", transient=False, **evidence)
    # The caller may send it again after these two.
    repeatable = operation.is_query or not started
    if repeatable and codes <= _LOGIN_CODES:
        return errors.AuthenticationRefused("The service did not accept the credential.", **evidence)
    if repeatable and codes <= _THROTTLE_CODES:
        evidence["retry_after"] = response.retry_after
        return errors.Throttled("The service is getting too many requests.", **evidence)
    if any(_is_a_crash(error) for error in reported if _code(error) not in own_refusals):
        return errors.ServiceFault("The service failed while it ran the operation.", **evidence)
    # A reply has no `data` if the request was invalid. Some servers give null, and point to the mistake in the text.
    invalid = not started and ("data" not in answer or all(error.get("locations") for error in reported))
    if not (operation.is_query or invalid or codes <= _REFUSAL_CODES | _LOGIN_CODES | own_refusals):
        message = "The mutation reported an error, perhaps after it had acted."
        return errors.ServiceFault(message, transient=False, **evidence)
    return errors.BusinessRefusal("The service refused the operation.", **evidence)


def _is_a_crash(error: dict[str, Any]) -> bool:
    message = str(error.get("message"))
    broken = error.get("path") and _MISFIT_WORDS.search(message)
    return bool(broken or _CRASH_WORDS.match(message) or _CRASH_CODES.search(_code(error)))


def _code(error: dict[str, Any]) -> str:
    more = error["extensions"] if isinstance(error.get("extensions"), dict) else {}
    return _normalised(str(more.get("code") or more.get("classification") or error.get("type") or ""))


def _normalised(code: str) -> str:
    return code.upper().replace("-", "_")
