"""Random runs of the real transitions, with the service's answers, crashes and cancels in any order."""

from contextlib import suppress

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.models import Entry
from reach_base.ids import new_id
from reach_base.store.statements import release_connection
from routing.calls import interventions, tasks
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.recovery import sweeper
from routing.calls.states import Status
from routing.calls.transitions import Superseded, Transition
from tests.support.cast import REFUND, configure, refund_order
from tests.support.http_service import RESET, Answer

NOW = {"Retry-After": "0"}
ANSWERS = {
    "pays": Answer(json={}),
    "pays, then 502": Answer(status=502),
    "pays, then resets": RESET,
    "429": Answer(status=429, headers=NOW),
    "422": Answer(status=422),
}


def cancel(task_id):
    with suppress(Refusal):
        interventions.cancel(task_id)


def lose_lease(task_id):
    if not (call := Call.objects.get(pk=task_id)).finished:
        with suppress(Superseded):
            sweeper.recover(call)


MISHAPS = st.sampled_from([None, None, cancel, lose_lease])


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    idempotent=st.booleans(),
    before=MISHAPS,
    script=st.lists(st.tuples(st.sampled_from(list(ANSWERS)), MISHAPS), min_size=1, max_size=4),
)
def test_every_run_ends_once_and_tells_the_truth(shop, accepted, monkeypatch, idempotent, before, script):
    monkeypatch.setattr("routing.resilience.routes.FIRST_BACKOFF", 0)
    monkeypatch.setattr("routing.resilience.health._monitors", {})
    configure(capabilities=[refund_order(idempotent=idempotent)])
    task_id = accepted("refund_order", REFUND | {"order_id": new_id()})["task_id"]
    steps, given_answers = iter(script), []

    def answer(_request):
        name, mishap = next(steps, ("pays", None))
        given_answers.append(name)
        if mishap:
            mishap(task_id)
            release_connection()
        return ANSWERS[name]

    shop.on("POST", "/refunds", answer)
    if before:
        before(task_id)
    for _delivery in range(6):
        tasks.execute_calls(task_id)

    call = Call.objects.get(pk=task_id)
    payments = sum(name.startswith("pays") for name in given_answers)
    assert call.finished
    assert Entry.objects.filter(task_id=task_id, kind="call").get().status == call.status
    assert idempotent or payments <= 1
    assert call.status in ("success", "unknown") or payments == 0
    assert call.status != "success" or "pays" in given_answers


def test_a_finished_call_cannot_move(accepted):
    call = interventions.cancel(accepted("refund_order", REFUND)["task_id"])

    with pytest.raises(ValueError, match="cannot go from cancelled to running"):
        Transition.move(call, Status.RUNNING, started_at=timezone.now()).commit()
