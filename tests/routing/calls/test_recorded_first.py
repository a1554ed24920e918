"""A trigger makes the database refuse writes, as a full disk would."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
from django.db import OperationalError, connection

from audit.models import Alert, Entry
from reach_base.event_loop import in_thread
from registry.models import Grant
from routing.calls import gate, tasks, transitions
from routing.calls.models import Call
from tests.support.api import Api
from tests.support.cast import ORDER, REFUND, configure, shop_manifest
from tests.support.gate_calls import calling
from tests.support.http_service import Answer, run_http_service


@contextmanager
def refusing_inserts(table):
    if connection.vendor == "sqlite":
        create = [f"CREATE TRIGGER refuse BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'disk full'); END"]
        drop = "DROP TRIGGER refuse"
    else:
        create = [
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'",
            f"CREATE TRIGGER refuse BEFORE INSERT ON {table} EXECUTE FUNCTION refuse()",
        ]
        drop = "DROP FUNCTION refuse CASCADE"
    with connection.cursor() as cursor:
        for statement in create:
            cursor.execute(statement)
        try:
            yield
        finally:
            cursor.execute(drop)


@pytest.mark.parametrize(("name", "params"), [("query_order", ORDER), ("refund_order", REFUND)])
def test_no_record_no_call(support, shop, name, params):
    with refusing_inserts("calls_call"):
        reply = support.call(name, params, request_id="r-1")

    assert (reply.outcome, reply.headers["Retry-After"]) == ((503, "failed", "store_unavailable"), "2")
    assert shop.requests == []
    assert support.call(name, params, request_id="r-1")["status"] == "success"


@pytest.mark.parametrize(("name", "params"), [("query_order", ORDER), ("refund_order", REFUND)])
def test_a_revocation_stops_a_call_that_is_waiting_to_be_recorded(shop, monkeypatch, name, params):
    insert = gate.Insertion.acommit

    async def insert_after_revocation(insertion):
        await in_thread(lambda: configure(delete=Grant.objects.all()))
        return await insert(insertion)

    monkeypatch.setattr(gate.Insertion, "acommit", insert_after_revocation)
    monkeypatch.setattr(gate, "FRESH_SECONDS", 0)
    with calling({}) as call:
        assert (call(name, **params)["status"], shop.requests) == ("denied", [])


def test_an_outcome_waits_for_its_entry_and_the_write_is_not_repeated(support, shop, held):
    shop.on("POST", "/refunds", held)
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()

    with refusing_inserts("audit_entry"):
        held.release()
        assert support.task(reply, wait=0.6)["status"] == Call.objects.get().status == "running"

    assert (support.finished(reply)["status"], len(shop.requests)) == ("success", 1)
    assert Entry.objects.get(kind="call").status == "success"


def test_an_outcome_whose_commit_lost_only_its_reply_is_not_taken_for_a_late_one(shop, accepted, monkeypatch):
    finish = transitions.Transition.acommit

    async def finish_unheard(transition):
        if "outcome" not in transition.changes:
            return await finish(transition)
        monkeypatch.undo()
        await finish(replace(transition, call=copy.copy(transition.call)))
        raise OperationalError("server closed the connection unexpectedly")

    task_id = accepted("refund_order", REFUND, due_at=None)["task_id"]
    monkeypatch.setattr(transitions.Transition, "acommit", finish_unheard)

    tasks.execute_calls.run(task_id)

    assert list(Entry.objects.filter(task_id=task_id).values_list("kind", "status")) == [("call", "success")]
    assert (Alert.objects.count(), len(shop.requests), transitions.Transition.acommit) == (0, 1, finish)


def test_a_fault_in_one_queued_call_does_not_end_the_task_before_the_others(shop, accepted, monkeypatch, caplog):
    broken, sound = (accepted("refund_order", REFUND | {"amount": n}, due_at=None)["task_id"] for n in (1, 2))
    claim = tasks.claim

    async def claim_or_fail(task_id, state):
        if task_id == broken:
            raise KeyError(task_id)
        return await claim(task_id, state)

    monkeypatch.setattr(tasks, "claim", claim_or_fail)

    tasks.execute_calls.run(broken, sound)

    assert [Call.objects.get(pk=task_id).status for task_id in (broken, sound)] == ["queued", "success"]
    assert "failed unexpectedly" in caplog.text
    assert len(shop.requests) == 1


def test_without_its_database_the_gateway_does_not_claim_that_a_payment_changed_nothing(installation):
    # A server of its own, since its background jobs fail too, and some then wait before they try again.
    with run_http_service() as service:
        service.on("*", "*", Answer(json={"ok": True}))
        installation.apply(shop_manifest(service.url))
        support = Api(installation.url, installation.key("support"))
        installation.start()
        paid = support.call("refund_order", REFUND, request_id="r-1")
        assert paid["status"] == "success"

        installation.rows("ALTER TABLE registry_registryversion RENAME TO hidden")
        replies = [support.task(paid), support.cancel(paid), support.call("refund_order", REFUND, request_id="r-1")]

    assert {(reply.http, reply["error"]["side_effect"]) for reply in replies} == {(503, "unknown")}
