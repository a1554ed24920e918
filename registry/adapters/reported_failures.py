"""Recognises the usual ways in which a service says "I failed" inside a reply that its protocol calls a success.

Two mistakes must both be avoided: taking a refused payment for a success, and taking a record that merely tells of a
failure for one. Where a write's reply could be either, the error leaves open whether the service acted.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.base import Params
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault, Throttled, unusable

# Text that holds JSON is read too, as MCP tools and programs give it. A longer one is a result, not an error.
MAX_TEXT_LENGTH = 64 * 1024
# As in GraphQL's {"pay": {...}} or SOAP's {"PayResult": {"result": {...}}}.
MAX_WRAPPERS = 2

# Field names are compared in lower case, without _ and -.
_FLAGS = ("ok", "success", "issuccess", "successful", "succeeded")
_CODES = ("code", "errorcode", "errno", "ret", "retcode", "returncode", "resultcode", "statuscode")
_ERRORS = ("error", "errors", "usererrors", "err", "errmsg", "errormsg", "errormessage", "errordescription")
_MESSAGES = ("message", "msg", "retmsg", "returnmsg", "submsg")
_REASONS = (*_ERRORS, *_MESSAGES, "reason", "description", "detail", "details", "failurereason", "subcode")
_ABOUT_THE_REQUEST = {
    *("requestid", "traceid", "correlationid", "logid", "errorid", "timestamp", "time", "path", "meta", "typename"),
}
_ENVELOPE = {*_FLAGS, *_CODES, *_REASONS, *_ABOUT_THE_REQUEST, "errcode", "status"}
_OUTCOMES = ("status", "state", "result", "outcome", "resultcode", "paymentstatus", "transactionstatus")
_CAUSES = ("failurecode", "failurereason", "failuremessage", "declinecode", "declinereason", "refusalreason")
_CLAIMS = {*_FLAGS, *_CODES, *_OUTCOMES, *_CAUSES, "errcode", "error", "errors", "usererrors", "errormessage"}
_PAYLOADS = {"data", "result", "structured"}
_COUNTS_OF_WORK = ("created", "updated", "deleted", "inserted", "imported", "processed", "sent", "succeeded")

_GOOD_CODE = re.compile(r"(?i)0*|2\d\d|[12]0{3,}|ok|none|null|false|no.?error|success\w*")
# Others are less sure: most services mean failure by code 1, and some mean success.
_ERROR_CODE = re.compile(r"(?i)-\d+|[4-9]\d\d|\d{4,}|.*(error|fail|invalid|denied|not.?found|insufficient).*")
_GOOD_WORDS = re.compile(
    r"(?i)\b(ok|done|succe\w+|created|updated|deleted|saved|sent|accepted|completed|processed|approved|generated"
    r"|submitted)\b|成功"
)
_BAD_WORDS = re.compile(r"(?i)\b(no|not|cannot|unable|already|fail\w*|error|invalid|must)\b|n't|[不未]")
_ERROR_STATUSES = ("error", "fail", "failure")
# A record can be in these states too.
_FAILED_STATUSES = (*_ERROR_STATUSES, "failed", "declined")
# These may also be what a write was meant to bring about, as when it rejects a claim.
_BAD_OUTCOMES = (*_FAILED_STATUSES, "rejected", "refused", "denied", "unsuccessful", "失败", "拒绝")
_CRASH = re.compile(
    r"(?im)^(5\d\d|-1)$|(internal|server|system|fatal|unknown|unexpected|unhandled).?(error|exception)|system.?busy"
    r"|service.?unavailable|bad.?gateway|(?<!session.)(?<!token.)(timed.?out|timeout\W*$)|系统(繁忙|错误|异常)|超时"
)
_THROTTLING = re.compile(r"(?i)rate.?limit|too.?many.?request|throttl|freq(uency)?.(out.of.)?limit")
_UNFINISHED = re.compile(r"(?im)partial|in.?progress|^(pending|processing|queued|running)$")


def failure_in(value: Any, params: Params, *, is_write: bool) -> AdapterError | None:
    """Return the failure that a reply reports, if any. Values that only echo `params` are ignored."""
    if (found := _search(value, params, is_write, MAX_WRAPPERS)) is None:
        return None
    fields, certain = found
    words = reasons_in(fields)
    if _CRASH.search(words):
        return ServiceFault("The service reported a fault of its own.", body=value)
    if is_write and (not certain or _UNFINISHED.search(words) or _did_some_work(fields)):
        message = "The reply seems to report a failure, perhaps after the service had acted; success_when can decide."
        return unusable(message, body=value)
    if _THROTTLING.search(words):
        return Throttled("The service is getting too many requests.", body=value)
    return BusinessRefusal("The service reported an error.", body=value)


def tells_of_a_crash(body: Any) -> bool:
    """Whether an error's body blames a fault or a timeout, either of which may have come after the work."""
    return bool(_CRASH.search(reasons_in(body)))


def reasons_in(body: Any, depth: int = MAX_WRAPPERS + 1) -> str:
    """The codes and messages in an error's body, one a line."""
    if not isinstance(body, dict | list):
        return "" if body is None else str(body)[:MAX_TEXT_LENGTH]
    if isinstance(body, dict):
        told = (*_CODES, *_REASONS, "errcode", "status")
        body = [item for name, item in _by_plain_name(body).items() if name in told]
    return "\n".join(reasons_in(item, depth - 1) for item in body) if depth else ""


def _search(value: Any, params: Params, is_write: bool, wrappers: int) -> tuple[dict[str, Any], bool] | None:
    """Find the object that reports a failure. Returns its fields, and whether the failure is certain."""
    if is_write and isinstance(value, list) and len(value) == 1:
        # From a service that takes several records at once.
        value = value[0]
    if not (fields := _by_plain_name(_as_object(value))):
        return None
    # The flag may be about the request alone, with a payment that failed in its payload.
    if affirmed := any(fields.get(flag) in (True, "true") for flag in _FLAGS):
        fields = {name: item for name, item in fields.items() if is_write and name in _PAYLOADS}
    elif not _CLAIMS.isdisjoint(fields) and _verdict(fields, is_write, set()) is not None:
        sent = set(_pairs_in(params))
        own = {name: item for name, item in fields.items() if (name, str(item)) not in sent}
        own |= {"id": fields["id"]} if "id" in fields else {}
        if (certain := _verdict(own, is_write, _telling_texts(sent))) is not None:
            return own, certain
    # To a read, {"order": {...}} is data. Only MCP's own wrapping of a tool's value is looked through.
    if not wrappers or not (is_write or fields.keys() in ({"result"}, {"structured", "content"})):
        return None
    inner = {name: item for name, item in fields.items() if name not in _ENVELOPE and name != "content"}
    if inner.keys() <= _PAYLOADS or all(isinstance(item, dict) for item in inner.values()):
        for item in inner.values():
            if found := _search(item, params, is_write, wrappers - 1):
                # One of several parts may have failed while the others were done.
                return found[0], found[1] and len(inner) == 1 and not affirmed
    return None


def _verdict(fields: dict[str, Any], is_write: bool, sent: set[str]) -> bool | None:
    """True for a failure, False for what may be one, and None for a result."""
    if "id" in fields and not is_write:
        return None
    details = {name: fields[name] for name in _REASONS if _says_something(fields.get(name))}
    status = _spelling(fields.get("status")).lower()
    # With nothing but a verdict and its reasons in it, the reply cannot be a record.
    bare = not any(item not in (None, "", [], {}) for name, item in fields.items() if name not in _ENVELOPE)
    # A count of 0 successes is not a flag, unless a reason goes with it.
    noes = ("False", "false", "0") if details else ("False", "false")
    denied = [flag for flag in _FLAGS if _spelling(fields.get(flag)) in noes]
    denied += ["errcode"] if _is_bad_code(fields.get("errcode")) else []
    # `success` is also a common field of a record, as of a build's. These two hardly ever are.
    plainly_denied = "ok" in denied or "errcode" in denied
    has_error = "error" in details or fields.get("error") is True
    by_code = _verdict_of_code(fields, details) if bare else None

    if not is_write:
        if denied and (bare or (details and (plainly_denied or not _names_a_record(fields)))):
            return True
        # To a question about a payment or a job, {"status": "failed", "error": ...} is the answer.
        told = status in _ERROR_STATUSES and bool(details) if status and not status.isdigit() else has_error
        return True if by_code or (bare and told) else None

    is_named_record = "id" in fields and _spelling(fields["id"]) in sent
    if denied and details:
        return plainly_denied or not is_named_record
    if plainly_denied and "id" not in fields:
        return True
    if is_named_record:
        # It may have been in any state before the call, but an error may as well be this call's.
        return False if denied or has_error else None
    if status in ("ok", "success") or "errcode" in fields.keys() - denied:
        return None
    if denied or has_error or status in _FAILED_STATUSES:
        return bare
    if by_code or (bare and details.keys() & {"errors", "usererrors", "errormessage"}):
        return True
    return False if _hints_at_failure(fields, sent) or (status == "false" and details) else by_code


def _hints_at_failure(fields: dict[str, Any], sent: set[str]) -> bool:
    outcomes = {_spelling(fields.get(name)).lower() for name in _OUTCOMES}.intersection(_BAD_OUTCOMES)
    if outcomes:
        return outcomes.isdisjoint(map(str.lower, sent))
    return any(_says_something(fields.get(name)) for name in _CAUSES)


def _verdict_of_code(fields: dict[str, Any], details: dict[str, Any]) -> bool | None:
    """For {"code": ..., "msg": ...}, where each service has its own code for success."""
    if not (codes := [str(fields[name]) for name in _CODES if _is_bad_code(fields.get(name))]):
        return None
    words = reasons_in([details[name] for name in (*_ERRORS, *_MESSAGES) if name in details])
    if not words or (_GOOD_WORDS.search(words) and not _BAD_WORDS.search(words)):
        return None
    return not details.keys().isdisjoint(_ERRORS) or all(map(_ERROR_CODE.fullmatch, codes))


def _is_bad_code(code: Any) -> bool:
    return type(code) in (int, str) and not _GOOD_CODE.fullmatch(str(code))


def _says_something(reason: Any) -> bool:
    """A number is a measure or a count, as in {"error": 0.02}."""
    return _is_bad_code(reason) if isinstance(reason, str) else isinstance(reason, dict | list) and bool(reason)


def _names_a_record(fields: dict[str, Any]) -> bool:
    return any(name.endswith("id") for name in fields.keys() - _ABOUT_THE_REQUEST)


def _telling_texts(sent: set[tuple[str, str]]) -> set[str]:
    """Return the sent values that could identify a record. Amounts are left out: they may equal an id by chance."""
    return {text for name, text in sent if not text.isdigit() or name.endswith(("id", "ids", "no", "number"))}


def _did_some_work(fields: dict[str, Any]) -> bool:
    # A `created` in the billions is a time.
    return any(type(count := fields.get(name)) is int and 0 < count < 10**9 for name in _COUNTS_OF_WORK)


def _as_object(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and len(value) <= MAX_TEXT_LENGTH and value.lstrip().startswith("{"):
        try:
            value = exact_json.loads(value)
        except InvalidInput:
            return {}
    return value if isinstance(value, dict) else {}


def _by_plain_name(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower().replace("_", "").replace("-", ""): item for name, item in fields.items()}


def _pairs_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The text of each value that a reply could echo, at any depth, with the name of its field."""
    if name in _REASONS or not isinstance(value, Mapping | list):
        yield name, str(value)
    if isinstance(value, Mapping):
        for inner_name, item in _by_plain_name(value).items():
            yield from _pairs_in(item, inner_name)
    elif isinstance(value, list):
        for item in value:
            yield from _pairs_in(item, name)


def _spelling(value: Any) -> str:
    return "" if value is None or isinstance(value, dict | list) else str(value)
