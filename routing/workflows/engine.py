"""Moves runs on. Any process may do so at any time: a turn that has been overtaken stores nothing."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace

from django.db import Error as DatabaseError
from django.utils import timezone

from reach_base import logs
from reach_base.encryption import DecryptionFailed
from reach_base.store.statements import release_connection
from registry.snapshot import current_snapshot
from registry.snapshot.flows import PLAN
from routing.calls import interventions
from routing.calls.broker import announce_finished
from routing.calls.errors import DAMAGED, EXPIRED, INTERNAL_ERROR, Failure, Refusal, denial
from routing.calls.models import Call, call_by_id
from routing.calls.states import Status
from routing.calls.targets import KEY_REVOKED, caller_of
from routing.calls.transitions import Superseded, Transition
from routing.policy.access import decide
from routing.policy.caller import Decision
from routing.policy.rules import judge
from routing.workflows.turns import Turn

logger = logging.getLogger(__name__)

# The runs that this process is moving on, and whether each has had news since its turn began.
_news: dict[str, bool] = {}
_lock = threading.Lock()


def advance(run_id: str) -> None:
    """Steps that end together leave their news with one thread, and so share its next turn."""
    with _lock:
        taken, _news[run_id] = run_id in _news, True
    while not taken and _take_news(run_id):
        try:
            while _turn(run_id):
                pass
        except Exception:
            logger.exception("Run %s could not be moved on; the sweeper will try again", run_id)
        finally:
            release_connection()


def _take_news(run_id: str) -> bool:
    with _lock:
        if news := _news.pop(run_id):
            _news[run_id] = False
        return news


def _turn(run_id: str) -> bool:
    """Whether to take another."""
    if (run := call_by_id(run_id)) is None or run.status != Status.QUEUED:
        return False
    with logs.about(run.trace_id, run_id):
        try:
            if run.encrypted_progress is None and not _begin(run):
                announce_finished(run_id)
                return False
            return Turn(run).take()
        except Superseded:
            return True
        except DatabaseError:
            raise
        except DecryptionFailed:
            _give_up(run_id, DAMAGED)
        except Exception:
            logger.exception("Run %s failed unexpectedly", run_id)
            _give_up(run_id, INTERNAL_ERROR)
    return False


def _begin(run: Call) -> bool:
    """False if it has ended instead."""
    if run.expires_at <= timezone.now():
        Transition.fail(run, Status.EXPIRED, EXPIRED).commit()
    elif refused := _checked_again(run):
        Transition.fail(run, Status.DENIED, denial(refused)).commit()
    elif run.request["shadow"]:
        Transition.finish(run, Status.SHADOWED, {}).commit()
    else:
        run.started_at = timezone.now()
    return not run.finished


def _checked_again(run: Call) -> Decision | None:
    """It may have waited for approval or a worker since the gate let it in."""
    snapshot = current_snapshot()
    if (caller := caller_of(snapshot, run)) is None:
        return KEY_REVOKED
    if run.capability == PLAN:
        return None
    if (workflow := snapshot.capabilities.get(run.capability)) is None or workflow.flow is None:
        return Decision([f"{run.capability} has been deleted"], code="workflow_withdrawn")
    decision = decide(snapshot, caller, replace(workflow, **run.request["flow"]))
    if decision.routes:
        decision = judge(snapshot, caller, workflow, decision, run.request["params"], run.request["context"])
    if decision.holds and not (run.request["shadow"] or run.request.get("approval", {}).get("approvers")):
        return Decision([f"it now needs approval: {hold}" for hold in decision.holds], code="approval_required")
    return None if decision.routes else decision


def _give_up(run_id: str, failure: Failure) -> None:
    """Nothing can be undone. If a write has been made, the run ends as `unknown` for a person to look at."""
    if run := Call.objects.filter(pk=run_id, status=Status.QUEUED).first():
        with suppress(Superseded):
            Transition.fail(run, Status.FAILED, failure).commit()
            announce_finished(run_id)
        for step in Call.objects.filter(run_id=run_id, due_at__isnull=False):
            with suppress(Refusal):
                interventions.cancel(step.pk)
