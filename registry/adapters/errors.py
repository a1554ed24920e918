"""The errors of an attempt. The class says whether the service may have acted, which decides any retry."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from reach_base import reply_limits
from reach_base.problems import InvalidInput, Problem


def install_hint(extra: str) -> str:
    """Say how to install a missing extra. The text follows the name of what needs it."""
    return f'needs a driver that is not installed; run pip install ".[{extra}]" in the Agent-Reach clone and restart'


class AdapterError(Exception):
    """The base class. Pass messages and bodies uncut, since the gateway must mask secrets before it shortens them."""

    code = "service_error"
    may_have_acted = True
    # Whether the same attempt could succeed if repeated. The caller still decides if repeating is safe.
    transient = True

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        transient: bool | None = None,
        status: int | str | None = None,
        content_type: str | None = None,
        body: Any = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.transient = self.transient if transient is None else transient
        self.status = status
        self.content_type = content_type
        self.body = body
        self.retry_after = retry_after

    @property
    def evidence(self) -> dict[str, Any]:
        """What the service answered, as keywords for an error of another class."""
        return {"status": self.status, "content_type": self.content_type, "body": self.body}


class NotSent(AdapterError):
    """No part of the request reached the service."""

    code = "service_unreachable"
    may_have_acted = False


class NoLogin(NotSent):
    """The credential could not be made ready."""

    code = "no_credential"


class NoToken(NoLogin):
    """A token or ticket was not issued. The adapter masks any new one in the message, as the caller cannot."""

    code = "token_unavailable"
    # A replacement that came with an otherwise useless reply, and must be kept all the same.
    refresh_token = ""


class GrantRevoked(NoToken):
    """The token server will never accept this grant again."""

    code = "grant_revoked"
    transient = False


class HeldForReview(NotSent):
    """The service no longer describes the operation as a person accepted it."""

    code = "held_for_review"
    transient = False

    def __init__(self, message: str, change: str) -> None:
        super().__init__(message)
        # Differs from one change to the next.
        self.change = change


class NoAnswer(AdapterError):
    """The request left, or may have, and no complete answer came back."""

    code = "no_answer"


class ServiceFault(AdapterError):
    """The service answered that it had failed, or answered something unusable."""

    code = "service_fault"


class InProgress(AdapterError):
    """The service is still at work on an earlier request with this idempotency key."""

    code = "still_in_progress"


class RolledBack(AdapterError):
    """The service failed and is known to have undone the work, as a database does."""

    code = "service_fault"
    may_have_acted = False


class Throttled(AdapterError):
    """The service turned the request away until later."""

    code = "service_throttled"
    may_have_acted = False


class AuthenticationRefused(AdapterError):
    """The service did not accept the credential."""

    code = "service_auth_failed"
    may_have_acted = False
    transient = False


class BusinessRefusal(AdapterError):
    """The service understood the request and said no."""

    code = "service_refused"
    may_have_acted = False
    transient = False


def unusable(message: str, **evidence: Any) -> ServiceFault:
    """Make the error for a reply that is not what was asked for, and that a retry would not mend."""
    return ServiceFault(message, code="unexpected_reply", transient=False, **evidence)


def after_acting(error: AdapterError, context: str) -> ServiceFault:
    """Turn an error into one that says the write may have been carried out, keeping its evidence."""
    code = error.code if error.may_have_acted else "unexpected_reply"
    message = f"{context} {error.message}"
    return ServiceFault(message, code=code, transient=error.transient and error.may_have_acted, **error.evidence)


@contextmanager
def counting_values(subject: str = "The reply") -> Iterator[None]:
    """Turn `TooManyValues` into `ServiceFault`. The service has answered, so it may have acted."""
    try:
        yield
    except reply_limits.TooManyValues as cause:
        raise ServiceFault(f"{subject} {cause}.", code="reply_too_large", transient=False) from None


def too_large(subject: str, limit: int) -> ServiceFault:
    return ServiceFault(f"{subject} is over the limit of {limit:,} bytes.", code="reply_too_large", transient=False)


@contextmanager
def sending_params() -> Iterator[None]:
    """Turn `InvalidInput`, raised while a request is built, into `NotSent`."""
    try:
        yield
    except InvalidInput as error:
        refuse_params([error])


def refuse_params(problems: Iterable[Problem | InvalidInput]) -> None:
    """Raise `NotSent` for the first of the problems with a call's parameters, if there is one."""
    for problem in problems:
        raise NotSent(f"The parameters cannot be sent: {problem}.", code="invalid_params", transient=False) from None


@contextmanager
def before_sending(what: str) -> Iterator[None]:
    """Report the failure of a preparatory request as `NotSent`, since the call itself has not left."""
    try:
        yield
    except (NotSent, AuthenticationRefused, Throttled):
        raise
    except AdapterError as error:
        code = "timeout" if error.code == "timeout" else None if error.transient else "no_description"
        message = f"{what} {error.message}"
        raise NotSent(message, code=code, transient=error.transient, status=error.status, body=error.body) from None
