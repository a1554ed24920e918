"""A service that answers with a job. The call goes back to the queue between looks, and so holds no thread."""

from datetime import timedelta

from django.utils import timezone

from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError
from registry.compiled import RouteEntry
from routing.calls import endings, transitions
from routing.calls.models import Call
from routing.guard import replies

DEFAULT_TIMEOUT_SECONDS = 3600


def follow(call: Call, route: RouteEntry, reply: Reply) -> Reply | AdapterError | None:
    """The job's outcome, or None once the call is queued for its next look."""
    changes = {}
    may_have_ended = call.polling or route.options["job"].get("may_end_at_once")
    if may_have_ended and (
        outcome := replies.job_outcome(route, reply, call.request["params"], is_write=call.is_write)
    ):
        return outcome
    if not call.polling:
        if isinstance(params := replies.job_params(route, reply), AdapterError):
            return params
        call.request["job"] = params
        seconds = int(route.options["job"].get("timeout_sec", DEFAULT_TIMEOUT_SECONDS))
        expires_at = timezone.now() + timedelta(seconds=seconds)
        changes = {"sealed_request": call.seal("request", call.request), "expires_at": expires_at}
    endings.store(lambda: transitions.defer(call, Call.Wait.JOB, route.job_interval, **changes))
    return None
