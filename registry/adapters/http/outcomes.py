"""Turns an HTTP status, or a failure of the transport, into a reply or an adapter error."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from reach_base.http.messages import ReplyMissing, ReplyTooLarge, RequestNotSent, Response, TransportError
from registry.adapters.base import Reply
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    ServiceFault,
    Throttled,
    unusable,
)
from registry.adapters.http.content import Unexpected, evidence_of, result_of


def reply_of(response: Response, expected: str, secrets: list[str]) -> Reply:
    if not 200 <= response.status < 300:
        raise status_error(response)
    try:
        return Reply(result_of(response, expected, secrets))
    except Unexpected as cause:
        raise unexpected_reply(response, f"The reply {cause}.") from None


def is_refusal(status: int) -> bool:
    """Whether the status is taken to mean that the service did nothing."""
    return 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT


def vouches_for_fault(status: int) -> bool:
    """Whether the status shows an unknown fault code to be a refusal. Some servers send all faults as 400."""
    return is_refusal(status) and status != HTTPStatus.BAD_REQUEST


def status_error(response: Response) -> AdapterError:
    status = response.status
    if status < 400:
        return unexpected_reply(response, f"The service answered HTTP {status}, which holds no result.")
    kind: type[AdapterError]
    if status == HTTPStatus.UNAUTHORIZED:
        kind, what = AuthenticationRefused, "did not accept the credential"
    elif response.is_throttling:
        kind, what = Throttled, "is getting too many requests"
    elif is_refusal(status):
        kind, what = BusinessRefusal, "refused the request"
    else:
        kind, what = ServiceFault, "failed"
    return kind(f"The service {what} (HTTP {status}).", retry_after=response.retry_after, **_upstream(response))


def transport_error(error: TransportError) -> AdapterError:
    if isinstance(error, RequestNotSent | ReplyMissing):
        kind = NotSent if isinstance(error, RequestNotSent) else NoAnswer
        code = "timeout" if error.timed_out else None
        return kind(str(error), code=code, transient=not error.permanent, status=error.status)
    code = "reply_too_large" if isinstance(error, ReplyTooLarge) else "unexpected_reply"
    return ServiceFault(str(error), code=code, transient=False, status=error.status)


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raise the transport's errors as the adapters' own."""
    try:
        yield
    except TransportError as error:
        raise transport_error(error) from None


def unexpected_reply(response: Response, message: str) -> ServiceFault:
    return unusable(message, **_upstream(response))


def _upstream(response: Response) -> dict[str, Any]:
    content_type = response.headers.get("content-type")
    return {"status": response.status, "content_type": content_type, "body": evidence_of(response)}
