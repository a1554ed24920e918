"""What a caller is shown of a call's result when it gives a `select`.

A selection is only a view. The call keeps its whole result, which is what the history, a workflow and any later
`select` read. The view for the call's own `select` is made once, and stored in its outcome as `selected`.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.deadline import NEVER, Deadline, OutOfTime, enforced
from reach_base.event_loop import BYTES_A_STEP, will_block, will_take
from reach_base.reply_limits import MEMORY_A_BYTE, MEMORY_A_VALUE, limits, reserve_memory
from reach_base.trimming import json_size, trim
from routing.calls.cursors import Cursor
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Failure
from routing.calls.models import Call
from routing.calls.states import Status
from routing.results import pages
from routing.results.fields import record_count
from routing.results.outline import outline
from routing.results.selection import SelectFailed, Selection, select

logger = logging.getLogger(__name__)

Json = dict[str, Any]

# How long a request for a stored result waits for memory.
WAIT_SECONDS = 10
MAX_UNMATCHED = 10

_OUT_OF_TIME = "could not be finished in time"
_SELECT_AGAIN = "The result is kept. Select from it again by its task_id, without repeating the call; see its shape."


def with_own_selection(call: Call, outcome: Json, whole: Any, deadline: Deadline = NEVER) -> Json:
    """Add the view for a call's own `select` to the outcome with which it succeeds. No fault of that fails the call."""
    if not (expression := call.request.get("select")):
        return outcome
    try:
        with enforced(deadline):
            # As it will be read back, so that later pages continue this one whatever types the adapter used.
            will_take(len(stored := exact_json.dumps(whole)) // BYTES_A_STEP)
            _reserve_for(len(stored))
            view = _view(call, outcome["meta"], exact_json.loads(stored), expression)
    except OutOfTime:
        view = _failed(call, _OUT_OF_TIME, outline(whole))
    except Exception:
        # The service has answered, and its answer is nowhere but here.
        logger.exception("A select failed unexpectedly")
        view = _failed(call, "failed unexpectedly", None)
    return outcome | {"selected": view}


def selected_envelope(call: Call, expression: str | None) -> Envelope:
    """Give a call's envelope with this `select`, or without one as the call itself asked."""
    if not expression or call.status != Status.SUCCESS or expression == _own_expression(call):
        return call_envelope(call)
    will_block()
    try:
        with whole_result(call) as whole:
            view = _view(call, call.outcome["meta"], whole, expression)
    except OutOfTime:
        view = _failed(call, _OUT_OF_TIME, call.outcome["meta"].get("shape"))
    return call_envelope(call, view)


@contextmanager
def whole_result(call: Call) -> Iterator[Any]:
    """Parse a stored result again, which waits for memory as the reply did. Raises `OutOfTime`."""
    with limits.share("stored results", Deadline.after(WAIT_SECONDS)):
        _reserve_for(len(call.encrypted_full_result or b""))
        yield call.full_result


def select_from(whole: Any, expression: str) -> Selection:
    """Raises `SelectFailed` or `OutOfTime`."""
    return select(expression, whole, json_size(whole))


def _own_expression(call: Call) -> str | None:
    """The `select` that the stored view shows. One that failed, if only for lack of time, is worth another try."""
    return call.outcome.get("selected", {}).get("meta", {}).get("select")


def _reserve_for(size: int) -> None:
    reserve_memory(size * MEMORY_A_BYTE + min(size // 2, limits.max_values) * MEMORY_A_VALUE)


def _view(call: Call, whole_meta: Json, whole: Any, expression: str) -> Json:
    """Select and cut. Gives the parts of the envelope that this changes."""
    try:
        selection = select_from(whole, expression)
    except SelectFailed as error:
        return _failed(call, str(error), outline(whole))
    limit = whole_meta.get("page_bytes") or call.request.get("max_output_size") or settings.REACH_MAX_RESULT_BYTES
    shown, cuts = trim(selection.value, page_bytes := int(limit))
    meta = {"select": expression, "record_count": record_count(shown, selection.value)}
    if omitted := [*never_fetched(whole_meta, whole), *cuts]:
        meta |= {"truncated": True, "omitted": omitted}
    if cuts:
        meta |= {"page_bytes": page_bytes, "next": Cursor(pages.START, expression, page_bytes).link(call)}
    if selection.unmatched:
        meta["unmatched"] = selection.unmatched[:MAX_UNMATCHED]
    if cuts or selection.unmatched or shown is None:
        meta["shape"] = outline(whole)
    return {"result": shown, "meta": meta}


def never_fetched(meta: Json, whole: Any) -> list[str]:
    """The notes in `meta.omitted` about what even the whole result lacks, such as rows past a query's limit."""
    cuts = trim(whole, meta["page_bytes"])[1] if "page_bytes" in meta else []
    return [note for note in meta.get("omitted", ()) if note not in cuts]


def _failed(call: Call, cause: str, shape: str | None) -> Json:
    """A write keeps its status and its result, since a failure would invite a repeat."""
    message, meta = f"select {cause}.", {"shape": shape} if shape else {}
    if call.is_write:
        return {"meta": meta | {"select_error": f"{message} The call succeeded, and its result is unselected."}}
    error = Failure("select_failed", message, _SELECT_AGAIN, "result").as_json()
    return {"status": Status.FAILED.value, "result": None, "error": error, "meta": meta | {"record_count": 0}}
