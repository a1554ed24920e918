"""`tools/call`: a capability through the gate, or one of the gateway's own tools."""

from contextlib import suppress
from functools import partial

from django.db import Error as DatabaseError

from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from registry.snapshot.capabilities import READ_RESOURCE
from routing.api.mcp import own_tools, patience, tasks
from routing.api.mcp.exchange import Exchange, Json, call_request
from routing.api.mcp.listing import search_report
from routing.api.mcp.resources import with_links
from routing.api.mcp.results import call_result, tool_result, unflagged
from routing.calls import gate
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call, load_call
from routing.calls.paging import result_page
from routing.calls.request import CallRequest
from routing.calls.states import UNFINISHED, Status

# A model cannot send a request_id, so its repeat would be a second write.
_UNREPEATABLE = {
    "retryable": False,
    "hint": "It may have been carried out. Do not call it again: tell the user to check whether it was.",
}


async def call_tool(exchange: Exchange) -> Json:
    """Serve `tools/call`. A refusal is returned as a result, since clients show a model only those."""
    params = exchange.message["params"]
    result = await _serve(exchange, params["name"], params.get("arguments") or {})
    result = await inline_or_thread(with_links, exchange, result)
    return unflagged(result) if params["name"] in own_tools.RELAYS else result


async def _serve(exchange: Exchange, name: str, arguments: Json) -> Json:
    try:
        if name not in own_tools.NAMES or name == READ_RESOURCE:
            return await _call(exchange, name, arguments)
        arguments = await exchange.do_quickly(own_tools.checked_arguments, name, arguments)
        if name in own_tools.CALLING:
            options = {"only": own_tools.CALLING[name], "select": arguments.get("select", "")}
            return await _call(exchange, arguments["name"], arguments.get("arguments", {}), **options)
        if name == own_tools.REPEAT:
            return await _call(exchange, name, {}, repeat_of=arguments["task_id"])
        if name == own_tools.SEARCH:
            return await exchange.do(lambda: tool_result(search_report(exchange, arguments)))
        return await _outcome(exchange, arguments)
    except Refusal as refusal:
        assert refusal.envelope
        error, meta = refusal.envelope["error"], refusal.envelope["meta"]
        if name == own_tools.OUTCOME:
            # Not being told about a call must not read as "it changed nothing".
            error = error | {"side_effect": "unknown"}
        elif error["side_effect"] == "unknown" and _may_write(exchange, name, arguments):
            error = error | _UNREPEATABLE
        return call_result(refusal.envelope | {"error": error, "meta": meta | {"tool_name": meta["tool_name"] or name}})


def _may_write(exchange: Exchange, name: str, arguments: Json) -> bool:
    tool = exchange.snapshot.capabilities.get(arguments["name"] if name in own_tools.CALLING else name)
    return name == own_tools.REPEAT or (tool is not None and not tool.is_read)


async def _call(exchange: Exchange, name: str, arguments: Json, repeat_of: str = "", **from_tool: str | None) -> Json:
    request = await exchange.do_quickly(partial(call_request, exchange, name, arguments, repeat_of, **from_tool))
    with patience.call_wait(exchange) as seconds:
        deadline = Deadline.after(seconds)
        answer = await exchange.recording(gate.asubmit(exchange.snapshot, exchange.caller, request, seconds))
        if answer.wait_seconds and answer.envelope["status"] in UNFINISHED:
            await exchange.waiters.wait(answer.envelope["task_id"], answer.wait_seconds, until_held=True)
        elif answer.envelope["status"] == Status.AWAITING_APPROVAL and _has_few_turns(exchange, request):
            await exchange.waiters.wait(answer.envelope["task_id"], deadline.remaining())
    if answer.envelope["status"] not in UNFINISHED:
        return await exchange.do_quickly(_result, exchange, answer.envelope)
    # The call was accepted, so even without a database the reply must not look like a refusal.
    with suppress(DatabaseError):
        if call := await load_call(answer.envelope["task_id"]):
            return await inline_or_thread(_latest, exchange, call)
    return await exchange.do_quickly(_result, exchange, answer.envelope)


def _has_few_turns(exchange: Exchange, request: CallRequest) -> bool:
    """Say whether the model waits for an approval in short waits, a turn each, so that this one should count too."""
    in_short_waits = exchange.progress_token is None and not tasks.declared(exchange)
    return request.relayed and in_short_waits and not request.background


def _latest(exchange: Exchange, call: Call) -> Json:
    if not call.finished and tasks.declared(exchange):
        return tasks.created(call)
    return _result(exchange, call_envelope(call))


def _result(exchange: Exchange, envelope: Envelope) -> Json:
    # Shaping has checked the whole result. It may since have been cut, or be a repeat's from an older schema.
    doubtful = envelope["meta"]["truncated"] or envelope["request_id"]
    if "select" in envelope["meta"]:
        # Only a tool that was called by its own name has promised a schema.
        doubtful = exchange.message["params"]["name"] not in own_tools.NAMES
    return call_result(
        exchange.telling(envelope),
        exchange.snapshot.capabilities.get(envelope["meta"]["tool_name"]) if doubtful else None,
    )


async def _outcome(exchange: Exchange, arguments: Json) -> Json:
    """Serve the tool that fetches an earlier call's outcome, waiting for it if asked to."""
    task_id, cursor = arguments["task_id"], arguments.get("cursor") or None
    deadline = Deadline.after(float(arguments.get("wait_seconds", patience.own_tool_wait(exchange))))

    def look() -> Json:
        page = exchange.telling(result_page(exchange.caller, task_id, cursor, arguments.get("select")))
        is_part = cursor or "select" in page["meta"]
        result = call_result(page, None if is_part else exchange.snapshot.capabilities.get(page["meta"]["tool_name"]))
        failed = Call.objects.filter(pk=task_id).first() if result["isError"] else None
        return unflagged(result) if failed and "relayed" in failed.readable_request else result

    result = await exchange.do(look)
    if not deadline.passed() and result["structuredContent"]["status"] in UNFINISHED:
        await exchange.waiters.wait(task_id, deadline.remaining())
        # The key may have been revoked during the wait.
        await exchange.authenticate()
        return await exchange.do(look)
    return result
