"""Calls that have not ended have no entry yet. The list of requests shows them as their entries will."""

from collections.abc import Sequence
from datetime import datetime

from audit.models import Entry
from audit.search.filters import Filters
from audit.search.scope import Scope
from routing.calls import history
from routing.calls.models import Call
from routing.calls.states import UNFINISHED
from routing.calls.visibility import calls_in, unfinished

# The filters that a call's own columns answer. Its sealed request is opened for the rest.
_COLUMNS = ("agent", "user", "capability", "service", "task_id", "request_id", "trace_id")


class UnfinishedCalls:
    def listed(self, filters: Filters, scope: Scope) -> dict[str, datetime]:
        exact = filters.exact
        if Entry.Kind.CALL not in exact["kind"] or UNFINISHED.isdisjoint(exact.get("status", UNFINISHED)):
            return {}
        calls = unfinished(calls_in(scope)).filter(**{f"{name}__in": exact[name] for name in _COLUMNS if name in exact})
        return dict(calls.values_list("pk", "created_at"))

    def entries(self, task_ids: Sequence[str]) -> dict[str, Entry]:
        return {call.pk: entry_so_far(call) for call in Call.objects.filter(pk__in=task_ids) if not call.finished}


def entry_so_far(call: Call) -> Entry:
    """It is not stored, so it has no id, time or signature. Its check is that the call's sealed request opens."""
    entry = history.call_entry(Entry.Kind.CALL, call, call.shown_status, {})
    vars(entry).update(at=None, uid="", mac="", verified=bool(call.readable_request))
    return entry
