"""Fixtures for catching a call at a chosen point of its life."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.utils import timezone

from registry.snapshot import current_snapshot
from routing.calls.gate.admission import Insertion
from routing.calls.gate.authentication import authenticate
from routing.calls.gate.checks import check
from routing.calls.models import Call
from routing.calls.request import CallRequest
from tests.support.holding import Held
from tests.support.programs import wait_until


@pytest.fixture
def held():
    answer = Held()
    yield answer
    answer.release()


@pytest.fixture
def accepted(support):
    """Commits a call as the gate does, but enqueues nothing: the state in which a lost message leaves it."""

    def accept(name, params, **columns):
        snapshot = current_snapshot()
        caller, request = authenticate(snapshot, support.key), CallRequest(name, params)
        admission = check(snapshot, caller, request)
        vars(admission.call).update(columns)
        return {"task_id": Insertion(admission).commit().task_id}

    return accept


@pytest.fixture
def in_parallel():
    threads = ThreadPoolExecutor(64)
    yield threads
    threads.shutdown(wait=False)


@pytest.fixture
def deliver():
    """Makes a call due, so that the server's own sweeper takes it up, and returns its row once it has ended."""

    def make_due(reply):
        row = Call.objects.filter(pk=reply["task_id"])
        row.filter(finished_at=None).update(due_at=timezone.now())
        return wait_until(row.exclude(finished_at=None).first, what="the call to end")

    return make_due
