"""The rest of a result that was cut, read from the stored call."""

import hmac
import re
from typing import Any

from reach_base.deadline import Deadline, OutOfTime
from reach_base.problems import Problem
from reach_base.reply_limits import MEMORY_A_BYTE, MEMORY_A_VALUE, limits, reserve_memory
from reach_base.store.keyring import keyring
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Failure, Refusal, overloaded
from routing.calls.models import Call
from routing.calls.request import malformed
from routing.calls.visibility import calls_of, find_call
from routing.policy.caller import Caller
from routing.results.pages import NoSuchPage, Page, Position, page_at

# How long a request for a page waits for memory.
WAIT_SECONDS = 10

_CURSOR = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})+)-([0-9a-f]{12})")
_NOT_OURS = Problem("cursor", "is not one of this task's; follow meta.next as it is")
_GONE = Failure(
    "result_gone",
    "This task's result is no longer kept: it has been pruned or erased.",
    "If it was a read, make the call again. Do not repeat a write to see its result.",
    "gate",
)


def page_link(call: Call, position: Position) -> str:
    cursor = f"{'.'.join(map(str, position))}-{_proof(call.agent_id, call.task_id)}"
    return f"/v1/tasks/{call.task_id}/result?cursor={cursor}"


def result_page(caller: Caller, task_id: str, cursor: str | None) -> Envelope:
    """Give the page of a result that a cursor names, or with none the call's own envelope. Raises `Refusal`."""
    parts = _CURSOR.fullmatch(cursor or "")
    issued = parts and task_id.isalnum() and hmac.compare_digest(parts[2], _proof(caller.agent.id, task_id))
    if issued and not Call.objects.filter(pk=task_id).exists():
        raise Refusal(410, _GONE)
    call = find_call(calls_of(caller), task_id)
    envelope = call_envelope(call)
    if cursor is None:
        return envelope
    meta = envelope["meta"]
    if not (parts and issued and "page_bytes" in meta):
        raise malformed(_NOT_OURS)
    try:
        page = _page(call, envelope["result"], tuple(map(int, parts[1].split("."))), meta["page_bytes"])
    except NoSuchPage:
        raise malformed(_NOT_OURS) from None
    except OutOfTime:
        raise overloaded("reading as many large results") from None
    del meta["omitted"]
    meta["record_count"] = len(page.value) if isinstance(page.value, list) else 0
    meta["page"] = {"path": list(page.path), "offset": page.offset, "total": page.total}
    meta["next"] = page.next and page_link(call, page.next)
    return envelope | {"result": page.value}


def _page(call: Call, shown: Any, position: Position, page_bytes: int) -> Page:
    """Cut a page from the whole result. Parsing that again waits for memory, as the reply did."""
    with limits.share("stored results", Deadline.after(WAIT_SECONDS)):
        size = len(call.encrypted_full_result or b"")
        reserve_memory(size * MEMORY_A_BYTE + min(size // 2, limits.max_values) * MEMORY_A_VALUE)
        return page_at(call.full_result, shown, position, page_bytes)


def _proof(agent_id: int, task_id: str) -> str:
    """Sign a task id for its agent, so that after the call is removed "gone" can be told from "never was"."""
    return keyring.digest("result cursor", f"{agent_id} {task_id}".encode())[:12]
