"""Interprets a service's answer beyond its protocol's status.

It finds errors inside a success, refusals that may have come after the work, refused tokens and unfinished jobs.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from reach_base.expressions import ExpressionError, compiled
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    InProgress,
    ServiceFault,
    after_acting,
    unusable,
)
from registry.adapters.reported_failures import failure_in, reasons_in, tells_of_a_crash
from registry.snapshot import RouteEntry

Outcome = Reply | AdapterError

# In HTTP and in gRPC.
_CONFLICTS = (HTTPStatus.CONFLICT, "ABORTED", "ALREADY_EXISTS")
_KEY_IN_USE = re.compile(r"(?i)idempoten|in.?progress|in.?flight|being processed|still (processing|running)")
# Frameworks find that they cannot give an acceptable reply (406) only after the work. The others tell of a failure
# behind the service (424), or of a connection that a proxy saw break (444, 460, 499).
_MAY_FOLLOW_THE_WORK = (406, 424, 444, 460, 499)
# The codes of WeCom, WeChat and DingTalk for an access token that is invalid, and for one that has expired.
_DEAD_TOKEN_CODES = (40014, 42001)
_ABOUT_READING = re.compile(
    r"(?i)auth|log.?in|token|session|credential|permi|forbid|denied|scope|not.?found|no.?such|40[1345]|登录|权限|不存在"
)


def judge_outcome(
    outcome: Outcome, route: RouteEntry, attempt: Attempt, *, polling: bool, sent_before: bool
) -> Outcome:
    """Return the outcome that an attempt really had. `sent_before`: an earlier one may have reached the service."""
    reply = outcome if isinstance(outcome, Reply) else None
    if reply and not polling:
        outcome = _test_for_success(route, reply, attempt)
    if attempt.login and attempt.login.token:
        outcome = _token_refusal(outcome, reply, attempt.login, attempt, polling) or outcome
    if isinstance(outcome, Reply) or attempt.read_only or outcome.may_have_acted:
        return outcome
    if reply and reply.redirected:
        if isinstance(outcome, BusinessRefusal) and not _ABOUT_READING.search(reasons_in(outcome.body)):
            return outcome
        return after_acting(outcome, "The write was answered 303, and its outcome could not be read.")
    return _reconsider_refusal(outcome, attempt, sent_before) if isinstance(outcome, BusinessRefusal) else outcome


def _test_for_success(route: RouteEntry, reply: Reply, attempt: Attempt) -> Outcome:
    """Turn a reply into an error if the route's conditions, or the usual signs of failure, say that it is one."""
    try:
        if _holds(route.options.get("fault_when"), reply.value):
            return ServiceFault("The service reported a fault of its own.", body=reply.value)
        if "success_when" in route.options:
            accepted = _holds(route.options["success_when"], reply.value)
            return reply if accepted else BusinessRefusal("The service reported an error.", body=reply.value)
    except ExpressionError as error:
        return _unreadable(f"The reply cannot be tested for success: {error}.", reply)
    # A job that has only just started may well say that it has not succeeded.
    if reply.is_content or ("job" in route.options and isinstance(job_params(route, reply), dict)):
        return reply
    return failure_in(reply.value, attempt.params, is_write=not attempt.read_only) or reply


def _token_refusal(
    outcome: Outcome, reply: Reply | None, login: Login, attempt: Attempt, polling: bool
) -> AuthenticationRefused | None:
    """Recognise a token that was refused without a 401. A write that may have been carried out is left alone."""
    if not (reply or attempt.read_only or isinstance(outcome, BusinessRefusal)):
        return None
    body, status = (outcome.value, None) if isinstance(outcome, Reply) else (outcome.body, outcome.status)
    if "refused_when" in login.config:
        refused = _holds_if_readable(login.config["refused_when"], body)
    else:
        failed = polling or isinstance(outcome, AdapterError)
        refused = failed and isinstance(body, dict) and body.get("errcode") in _DEAD_TOKEN_CODES
    return AuthenticationRefused("The service did not accept the token.", status=status, body=body) if refused else None


def _reconsider_refusal(refusal: BusinessRefusal, attempt: Attempt, sent_before: bool) -> AdapterError:
    """Keep a write's refusal, unless it may have come after the work or be about the write's own earlier attempt."""
    status = refusal.status
    # No other call has this key, so a first attempt's conflict is an ordinary one. But a proxy may have sent it twice.
    if attempt.idempotency_key and status in _CONFLICTS and (sent_before or _KEY_IN_USE.search(str(refusal.body))):
        message = "The service reports a conflict, as it does while it is still at work on this write."
        return InProgress(message, status=status, body=refusal.body, retry_after=refusal.retry_after)
    if status in _MAY_FOLLOW_THE_WORK or (status == HTTPStatus.BAD_REQUEST and tells_of_a_crash(refusal.body)):
        return after_acting(refusal, "This answer can also come after the work is done.")
    return refusal


def job_params(route: RouteEntry, reply: Reply) -> dict[str, Any] | AdapterError:
    """Read, from the reply that started a job, the parameters with which to poll it."""
    if "poll" not in route.options["job"]:
        missing = "The reply has no Location on the service's own origin by which to follow its job."
        return {"location": reply.job_location} if reply.job_location else _unreadable(missing, reply)
    params = {}
    for name, path in route.options["job"]["params"].items():
        value = reply.value
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if value is None:
            return _unreadable(f"The reply has no '{path}' by which to follow its job.", reply)
        params[name] = value
    return params


def job_outcome(route: RouteEntry, reply: Reply, params: Mapping[str, Any], *, is_write: bool) -> Outcome | None:
    """Return the outcome that a poll's reply shows, or None while the job is still running."""
    job = route.options["job"]
    if "poll" not in job and reply.unfinished and not _holds_if_readable(job.get("failed_when"), reply.value):
        return None
    if "poll" not in job and reply.is_content:
        return reply  # The location has led on to the job's file.
    try:
        failed = _holds(job.get("failed_when"), reply.value)
        if not (failed or _holds(job["done_when"], reply.value)):
            return None
    except ExpressionError as error:
        # Only this look at the job may have failed.
        passing = failure_in(reply.value, {}, is_write=False)
        return (
            passing
            if passing and passing.transient
            else _unreadable(f"The job's state cannot be read: {error}.", reply)
        )
    if not (failed or reply.is_content or _holds_if_readable(route.options.get("success_when"), reply.value)):
        failed = failure_in(reply.value, params, is_write=is_write) is not None
    # Not a refusal: a job that fails has started, and may have done a part of its work.
    return ServiceFault("The job failed.", code="job_failed", transient=False, body=reply.value) if failed else reply


def _holds(condition: str | None, result: Any) -> bool:
    return condition is not None and compiled(condition).holds({"result": result})


def _holds_if_readable(condition: str | None, result: Any) -> bool:
    """Like `_holds`, but false for a reply that lacks the fields that the condition names."""
    with suppress(ExpressionError):
        return _holds(condition, result)
    return False


def _unreadable(message: str, reply: Reply) -> ServiceFault:
    return unusable(message, body=reply.value)
