"""What a reply's `errors` mean. A mutation counts as refused only if no part of it can have run."""

import re
from typing import Any

from reach_base.http.messages import Response
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, ServiceFault, Throttled
from registry.adapters.graphql.operations import StoredOperation
from registry.adapters.http import outcomes

# GraphQL keeps names with two underscores for itself, so no field of the data has this one.
ERRORS = "__errors"

_LOGIN_CODES = {"UNAUTHENTICATED", "INVALID-JWT"}
_THROTTLE_CODES = {"THROTTLED", "RATE_LIMITED"}
_CRASH_CODES = re.compile("INTERNAL|UNEXPECTED|UNAVAILABLE|TIMEOUT|DEADLINE|DOWNSTREAM|SUBREQUEST")
_CRASH_WORDS = re.compile("(?i)cannot return null|internal (server )?error|unexpected error")
# With a path, these say that a resolver returned what does not fit the schema. Without, that a variable does not.
_MISFIT_WORDS = re.compile(
    r"(?i)non.?null\w* type|cannot represent|can't serialize|expected (iterable|value of type)|abstract type"
)


def reply_of(response: Response, operation: StoredOperation) -> Reply:
    answer = outcomes.reply_of(response, "json", []).value
    data, errors = (answer.get("data"), answer.get("errors") or []) if isinstance(answer, dict) else (None, [])
    well_formed = isinstance(errors, list) and all(isinstance(error, dict) for error in errors)
    if not (well_formed and (isinstance(data, dict) or (data is None and errors))):
        raise outcomes.unexpected_reply(response, "The reply is not a GraphQL response.")
    if not errors:
        return Reply(data)
    answered = [value is not None for name, value in (data or {}).items() if name != "__typename"]
    if data and answered and (any if operation.is_query else all)(answered):
        return Reply(data | {ERRORS: errors}, truncated=f"some fields failed and are null; see {ERRORS}")
    raise _failure(response, answer, operation, partly_done=any(answered))


def _failure(response: Response, answer: dict[str, Any], operation: StoredOperation, partly_done: bool) -> AdapterError:
    errors = answer["errors"]
    said: dict[str, Any] = {"status": response.status, "body": answer}
    codes = set(map(_code, errors))
    paths = [error["path"] for error in errors if isinstance(error.get("path"), list)]
    # Null data also hides the result of a field that ran before the one that failed.
    ran = partly_done or any(len(path) > 1 for path in paths) or (bool(paths) and len(operation.fields) != 1)
    if ran and not operation.is_query:
        return ServiceFault("The mutation ran, at least in part, and then failed.", transient=False, **said)
    if codes <= _LOGIN_CODES:
        return AuthenticationRefused("The service did not accept the credential.", **said)
    if codes <= _THROTTLE_CODES and (operation.is_query or not paths):
        return Throttled("The service is getting too many requests.", retry_after=response.retry_after, **said)
    if any(map(_is_a_crash, errors)):
        return ServiceFault("The service failed while it ran the operation.", **said)
    return BusinessRefusal("The service refused the operation.", **said)


def _is_a_crash(error: dict[str, Any]) -> bool:
    message = str(error.get("message"))
    misfit = error.get("path") and _MISFIT_WORDS.search(message)
    return bool(misfit or _CRASH_WORDS.match(message) or _CRASH_CODES.search(_code(error)))


def _code(error: dict[str, Any]) -> str:
    more = error["extensions"] if isinstance(error.get("extensions"), dict) else {}
    return str(more.get("code") or more.get("classification") or error.get("type") or "").upper()
