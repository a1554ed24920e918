"""A call's envelope as a tool result: a report for the model, and in `_meta` what only its host needs."""

from reach_base import exact_json
from reach_base.schemas import Schema
from reach_base.schemas.long_integers import with_text_for_long
from registry.snapshot import CapabilityEntry
from routing.api.mcp.attachments import file_blocks
from routing.api.mcp.exchange import Json
from routing.api.mcp.own_tools import OUTCOME, READ, REPEAT, SEARCH, WRITE
from routing.calls.envelope import Envelope
from routing.calls.states import UNFINISHED, Status

_GROUNDS = ("tool_name", "retrieved_at", "record_count")
_FOR_THE_HOST = ("service", "latency_ms", "retry_count", "page_bytes", "fallback_task_id", "budget_left_ms")
_FOLLOW = f"Do not repeat the call. Get its outcome from {OUTCOME}, with the task_id."
_HINTS = {
    **dict.fromkeys(UNFINISHED, f"It has not finished. {_FOLLOW}"),
    Status.AWAITING_APPROVAL: f"Nothing has been done yet: tell the user that a person must approve this. {_FOLLOW}",
    Status.SHADOWED: "This was only a rehearsal. Nothing was sent or changed, and there is no result.",
}
_PAUSED = f"Some steps may have been done. Tell the user that the rest waits for a person. {_FOLLOW}"
_CUT = (
    f"The result is incomplete. Call {OUTCOME} with the task_id and either a select (JMESPath) to count, filter or "
    "pick from the whole of it, or next_cursor as its cursor to read on."
)
_UNMATCHED = (
    "The fields in unmatched were not found, and counted as null; compare shape. Text goes in 'single quotes'. "
    f"To correct the select, call {OUTCOME} with the task_id."
)
_MORE = (
    "The service has more items than this call read. For those, call the tool again, "
    "adding the fields of more.next to its arguments."
)
_MORE_UNREACHABLE = (
    "The service has more items than this call read. Ask for another page or narrow the request, or say so."
)
_MORE_IN_A_STEP = "A step that is marked more read only a part of a list. If that matters, tell the user."
# In place of hints that name REST routes.
_ERROR_HINTS = {
    "no_such_capability": f"Use a listed tool, or one that {SEARCH} finds if that is listed.",
    "duplicate_write": _FOLLOW,
    "select_failed": f"The result is kept. Call {OUTCOME} with the task_id and a select that fits its shape.",
    "not_a_read": f"Nothing was done. If the user wants this change, call it through {WRITE}.",
    "not_a_write": f"Nothing was done. Call it through {READ}.",
}
_DONE_BEFORE = "This was already done, and error.earlier is that call's outcome. Carry on from it."
_ON_PURPOSE = f"Only if the user wants it done once more, or it has been undone since, call {REPEAT} with the task_id."


def call_result(envelope: Envelope, advertised: CapabilityEntry | None = None) -> Json:
    """Make an envelope into a tool result. With `advertised`, check the result against that tool's schema."""
    report, meta = _report(envelope), envelope["meta"]
    schema = advertised and advertised.shown_schema
    if schema and "result" in report and Schema(schema).problems(report["result"]):
        report["partial_result"] = report.pop("result")
    for_host = {name: envelope[name] for name in ("request_id", "trace_id")}
    for_host |= {name: meta[name] for name in _FOR_THE_HOST if name in meta}
    return tool_result(with_text_for_long(report)) | {"_meta": for_host}


def unflagged(result: Json) -> Json:
    """Take `isError` off the result of a call that went through one of `own_tools.RELAYS`. Its `error` stays.

    Frameworks end a run after a few flagged results of one tool, and each of these stands for many others. A call of
    the wrong kind is that tool's own refusal, and stays flagged.
    """
    if not result.get("isError") or result["structuredContent"]["error"]["code"] in ("not_a_read", "not_a_write"):
        return result
    return result | {"isError": False}


def tool_result(report: Json) -> Json:
    return {"content": _content(report), "structuredContent": report, "isError": "error" in report}


def _content(report: Json) -> list[Json]:
    # Prose reads better without JSON's escapes. With a brace in it, a service's text could pose as a report.
    if isinstance(prose := report.get("result"), str) and prose.strip() and "{" not in prose:
        return [_text(prose), _text(exact_json.dumps_text(report | {"result": "(the text before this)"}))]
    return [_text(exact_json.dumps_text(report)), *file_blocks(report)]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _report(envelope: Envelope) -> Json:
    """Pick from an envelope what the model needs, and add a hint on what to do next."""
    meta, status = envelope["meta"], envelope["status"]
    report = {name: meta[name] for name in _GROUNDS} | {"status": status}
    if envelope["task_id"]:
        report["task_id"] = envelope["task_id"]
    report |= {name: value for name, value in meta.items() if value and name not in (*_FOR_THE_HOST, "next")}
    if "unmatched" in meta:
        report["hint"] = _UNMATCHED
    if link := meta.get("next"):
        report |= {"next_cursor": link.partition("cursor=")[2], "hint": _CUT}
    if more := meta.get("more"):
        hint = _MORE_IN_A_STEP if "steps" in meta else _MORE if more["next"] else _MORE_UNREACHABLE
        report["hint"] = f"{hint} {report.get('hint', '')}".strip()
    if status == Status.SUCCESS:
        report["result"] = envelope["result"]
    elif error := envelope["error"]:
        report["error"] = _error(error)
    elif "waiting_for" in meta:
        report["hint"] = _PAUSED
    else:
        report["hint"] = _HINTS[status]
    return report


def _error(error: Json) -> Json:
    if (earlier := error.get("earlier")) is None:
        return error | {"hint": _ERROR_HINTS.get(error["code"], error["hint"])}
    if earlier["status"] in UNFINISHED:
        hint = _FOLLOW
    elif error["repeatable"]:
        hint = f"{_DONE_BEFORE} {_ON_PURPOSE}"
    else:
        hint = earlier["error"]["hint"] if earlier["error"] else error["hint"]
    return error | {"hint": hint, "earlier": _report(earlier)}
