"""Errors, written for a model to act on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

from reach_base.problems import Problem, printable
from reach_base.trimming import trim
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NoLogin
from registry.snapshot import CapabilityEntry, ServiceEntry
from routing.policy.caller import Decision
from routing.results.masking import masked_error

UPSTREAM_BODY_BYTES = 2048
MESSAGE_LENGTH = 500
BUSY_SECONDS = 1
LEFT_OUT = "[left out: too large to be checked for secrets before the deadline]"

TRY_AGAIN = "Nothing was changed. You may try again later, with a new request_id."
ASK_AN_ADMIN = "Trying again will not help. Tell the user that an administrator has to look at this."
APPLIED_ALL_THE_SAME = "The write was carried out, and only its reply is unusable. Do not repeat it."
DO_NOT_REPEAT = "The service may have carried this out. Do not repeat it; tell the user that a person will check."

_DENIAL_HINTS = {
    "user_required": "The application must say for whom it calls, in user_id or with a task token.",
    "rule_error": ASK_AN_ADMIN,
    "no_credential": ASK_AN_ADMIN,
    "not_a_read": "Nothing was done. This request allowed only a read.",
    "not_a_write": "Nothing was done. This request did not allow a read.",
    "not_subscribable": "Only a read that needs no approval can be subscribed to. Make a single call instead.",
    "callback_not_registered": "Nothing was changed. Leave callback_url out, or have an administrator register it.",
    "approval_required": "Nothing was changed. Make the call again, with a new request_id, to ask for approval.",
}


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    hint: str
    stage: str
    kind: str = "business"
    retryable: bool = False
    retries_left: int = 0
    side_effect: str = "none"
    # Those of `fields`, `retry_after_ms`, `upstream` and `reasons` that apply.
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_json(cls, error: dict[str, Any]) -> "Failure":
        own = {name: value for name, value in error.items() if name in cls.__dataclass_fields__}
        return cls(**own, extra={name: value for name, value in error.items() if name not in own})

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "extra"} | self.extra

    def after_sending(self) -> "Failure":
        """The same failure, for a write that may have reached the service."""
        return replace(self, hint=DO_NOT_REPEAT, kind="system", retryable=False, side_effect="unknown")


DAMAGED = Failure("record_damaged", "The call's record has been altered.", ASK_AN_ADMIN, "execution", "system")
CANCELLED = Failure("cancelled", "The call was cancelled.", "Nothing was changed.", "execution")
EXPIRED = Failure("expired", "The call waited too long for a worker.", TRY_AGAIN, "queue", "system", True)
INTERNAL_ERROR = Failure("internal_error", "Agent-Reach failed unexpectedly.", ASK_AN_ADMIN, "execution", "system")
# Its side effect is unknown: the request may repeat an earlier call, or its own commit may have gone through.
STORE_UNAVAILABLE = Failure(
    "store_unavailable",
    "Agent-Reach cannot use its database. It starts nothing unrecorded, and cannot say what became of a call.",
    "Send the same request again shortly, with the same request_id. Do not make a new call.",
    "gate",
    "system",
    retryable=True,
    side_effect="unknown",
    extra={"retry_after_ms": 2000},
)


class Refusal(Exception):
    """The request was not accepted. `status` is its HTTP status, whichever entrance it came by."""

    def __init__(self, status: int, failure: Failure) -> None:
        super().__init__(failure.message)
        self.status = status
        self.failure = failure
        # Filled in once the refusal is in the history.
        self.envelope: dict[str, Any] | None = None


def bad_input(code: str, stage: str, hint: str, problems: Iterable[Problem]) -> Failure:
    found = list(problems)
    fields = [{"field": problem.field, "message": problem.message} for problem in found]
    return Failure(code, "; ".join(map(str, found)), hint, stage, extra={"fields": fields})


def denial(decision: Decision) -> Failure:
    hint = _DENIAL_HINTS.get(decision.code, "Do not try another way round. Tell the user that this is not permitted.")
    extra = {"reasons": decision.reasons} | ({"risk_score": decision.risk} if decision.risk else {})
    return Failure(decision.code, f"Not allowed: {'; '.join(decision.reasons)}.", hint, "policy", extra=extra)


def changed(capability: str) -> Failure:
    message = f"{capability} or its service was changed after this call was accepted."
    hint = "Nothing was changed. Read the tool's definition again, and make a new call if it still fits."
    return Failure("capability_changed", message, hint, "policy", "system", True)


def forbidden(decision: Decision) -> Refusal:
    return Refusal(403, denial(decision))


def service_failure(
    error: AdapterError, service: ServiceEntry, capability: CapabilityEntry, retries_left: int
) -> Failure:
    """Word an adapter's error for the caller, with its secrets and masked fields taken out."""
    message, body = masked_error(error, service.scrub, capability.shaping)
    extra: dict[str, Any] = {}
    if error.status is not None or error.body is not None:
        body, omitted = trim(body, UPSTREAM_BODY_BYTES)
        extra["upstream"] = {"status": error.status, "body": body, "truncated": bool(omitted)}
        if error.content_type:
            extra["upstream"]["content_type"] = printable(service.scrub(error.content_type))
    if error.retry_after is not None:
        extra["retry_after_ms"] = round(error.retry_after * 1000)
    business = isinstance(error, BusinessRefusal)
    hint = TRY_AGAIN if error.transient else ASK_AN_ADMIN
    return Failure(
        error.code,
        f"{service.name}: {printable(message, MESSAGE_LENGTH)}",
        "The service said no. Read its reason; the same request will get the same answer." if business else hint,
        "credential" if isinstance(error, AuthenticationRefused | NoLogin) else "service",
        "business" if business else "system",
        retryable=error.transient,
        retries_left=retries_left if error.transient else 0,
        extra=extra,
    )


def overloaded(doing: str) -> Refusal:
    return try_later(503, "overloaded", f"Agent-Reach is {doing} as it can.", BUSY_SECONDS)


def try_later(status: int, code: str, message: str, seconds: float) -> Refusal:
    hint = "Nothing was changed. Wait for retry_after_ms, then send the same request again."
    extra = {"retry_after_ms": ceil(seconds * 1000)}
    return Refusal(status, Failure(code, message, hint, "guard", "system", retryable=True, extra=extra))
