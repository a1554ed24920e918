"""`POST /v1/call`, served on the event loop so that a call which waits for its service holds no thread.

DRF's dispatch is synchronous, and would cost as much as the rest of the call. This route therefore goes round it, and
uses the functions in `routing.api.http` that DRF's classes use. `CallView` describes it.
"""

import logging
from contextlib import suppress
from typing import Any

from django.db import Error as DatabaseError

from reach_base.event_loop import in_thread, inline_or_thread
from registry.snapshot import acurrent_snapshot
from routing.api import http
from routing.api.waiting import Waiters
from routing.calls import gate, history, receipts
from routing.calls.envelope import Envelope, awaiting_receipt, call_envelope
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.models import load_call

logger = logging.getLogger(__name__)


async def answer_call(environ: dict[str, Any], waiters: Waiters, send: http.Send) -> None:
    caller = None
    try:
        snapshot, bearer = await acurrent_snapshot(), http.bearer_in(environ.get("HTTP_AUTHORIZATION", ""))
        caller = await inline_or_thread(authenticate, snapshot, bearer)
        request = await inline_or_thread(lambda: http.call_request(http.json_body(environ), environ))
        envelope = await _outcome(await gate.asubmit(snapshot, caller, request), waiters)
        status, headers = http.status_and_headers(envelope)
    except (Refusal, DatabaseError) as error:
        refusal = await in_thread(history.recorded, error, caller)
        envelope, status, headers = http.refusal_envelope(refusal), refusal.status, http.refusal_headers(refusal)
    except Exception:
        logger.exception("v1/call failed unexpectedly")
        envelope, status, headers = http.refusal_envelope(Refusal(500, http.FAILED_UNEXPECTEDLY)), 500, {}
    with receipts.delivering(awaiting_receipt(envelope), environ[http.CLIENT_LEFT]):
        await http.send_json(send, status, envelope, headers)


async def _outcome(answer: gate.Answer, waiters: Waiters) -> Envelope:
    """Wait for a worker to finish the call, if the gate says so."""
    if answer.worth_waiting_for:
        await waiters.wait(answer.envelope["task_id"], answer.wait_seconds, until_held=True)
        # The call was accepted, so even without a database the reply must not look like a refusal.
        with suppress(DatabaseError):
            if call := await load_call(answer.envelope["task_id"]):
                return await inline_or_thread(call_envelope, call)
    return answer.envelope
