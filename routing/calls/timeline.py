"""Where a call's time went, kept on its row for the trace page.

A span is a dict of `kind`, `at` (ms since the call was accepted), `ms`, and what its kind adds:

    approval, queue   waiting for a person; for a worker, a slot, a later retry or the next look at a job
    slot, login       waiting for one of the service's slots; for a token           service
    attempt, poll     a request                           service, outcome, and connect_ms and transfer_ms if any
    backoff           the pause before a retry
    held_back         no request was made                 service, outcome (circuit_open, rate_limited, ...)
    steps             a workflow's run, whose steps are calls of their own
    paused, fallback                                      outcome
"""

import time
from typing import Any

from routing.calls.models import Call

# A job that is polled for a day must not grow its row without end. The last span says that some are missing.
MAX_SPANS = 200


def add(call: Call, kind: str, seconds: float = 0.0, **detail: Any) -> None:
    """A span that ends now."""
    if len(call.timeline) > MAX_SPANS:
        return
    start = time.time() - call.created_at.timestamp() - seconds
    span = {"kind": kind if len(call.timeline) < MAX_SPANS else "omitted", "at": max(0, _ms(start)), "ms": _ms(seconds)}
    call.timeline = [*call.timeline, span | detail]


def add_wait(call: Call, kind: str) -> None:
    """A span from the end of the last one until now."""
    last = max((span["at"] + span["ms"] for span in call.timeline), default=0)
    add(call, kind, max(0.0, time.time() - call.created_at.timestamp() - last / 1000))


def phase_lengths(spent: dict[str, float]) -> dict[str, int]:
    return {f"{name}_ms": _ms(seconds) for name, seconds in spent.items()}


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
