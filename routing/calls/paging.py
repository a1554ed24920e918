"""Reads a stored result again: the rest of one that was cut, or a selection from it."""

from reach_base.deadline import OutOfTime
from reach_base.problems import Problem
from reach_base.trimming import trim
from routing.calls.cursors import Cursor
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Failure, Refusal, overloaded
from routing.calls.models import Call
from routing.calls.request import checked_select, malformed
from routing.calls.selections import select_from, selected_envelope, whole_result
from routing.calls.visibility import calls_of, find_call
from routing.policy.caller import Caller
from routing.results.pages import NoSuchPage, Page, page_at
from routing.results.selection import SelectFailed

_NOT_OURS = Problem("cursor", "is not one of this task's; follow meta.next as it is")
_OTHER_SELECT = Problem("select", "applies to the whole result, so give it without a cursor")
_GONE = Failure(
    "result_gone",
    "This task's result is no longer kept: it has been pruned or erased.",
    "If it was a read, make the call again. Do not repeat a write to see its result.",
    "gate",
)


def result_page(caller: Caller, task_id: str, cursor: str | None = None, select: str | None = None) -> Envelope:
    """Give the page that a cursor names, or else the call's envelope with this `select`. Raises `Refusal`."""
    select = checked_select(select)
    issued = Cursor.issued(cursor or "", caller.agent.id, task_id)
    if issued and not Call.objects.filter(pk=task_id).exists():
        raise Refusal(410, _GONE)
    call = find_call(calls_of(caller), task_id)
    if cursor is None:
        return selected_envelope(call, select)
    if not issued:
        raise malformed(_NOT_OURS)
    if select not in ("", issued.select):
        raise malformed(_OTHER_SELECT)
    try:
        page, page_bytes = _page(call, issued)
    except (NoSuchPage, SelectFailed):
        raise malformed(_NOT_OURS) from None
    except OutOfTime:
        raise overloaded("reading as many large results") from None
    meta = {
        "truncated": True,
        "record_count": len(page.value) if isinstance(page.value, list) else 0,
        "page_bytes": page_bytes,
        "page": {"path": list(page.path), "offset": page.offset, "total": page.total},
        "next": page.next and Cursor(page.next, issued.select, issued.page_bytes).link(call),
    }
    if issued.select:
        meta["select"] = issued.select
    return dict(call_envelope(call, {"result": page.value, "meta": meta}))


def _page(call: Call, cursor: Cursor) -> tuple[Page, int]:
    """Cut a page, and give the size that it was cut to. A selection is made again, and comes out the same."""
    if not (page_bytes := cursor.page_bytes or call.outcome.get("meta", {}).get("page_bytes")):
        raise NoSuchPage
    with whole_result(call) as whole:
        if not cursor.select:
            return page_at(whole, call.outcome["result"], cursor.position, page_bytes), page_bytes
        value = select_from(whole, cursor.select).value
        return page_at(value, trim(value, page_bytes)[0], cursor.position, page_bytes), page_bytes
