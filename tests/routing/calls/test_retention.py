import pytest
from django.db import transaction
from django.test import override_settings

from approvals.models import ApprovalRequest
from audit.history import checkpoints, followers, retention
from audit.history.verification import verify
from audit.models import Entry
from routing.calls import interventions
from routing.calls.models import Call
from routing.calls.retention import pruning
from tests.support.cast import ORDER, REFUND, configure, person, query_order, refund_order
from tests.support.history import days_later, tamper, write
from tests.support.http_service import Answer


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 3)
    monkeypatch.setattr(pruning, "BATCH", 2)


def prune(after_days, history_days=None, **options):
    with days_later(after_days), override_settings(REACH_HISTORY_DAYS=history_days):
        return pruning.apply_retention("test", **options)


def kept_tasks():
    return set(Call.objects.values_list("pk", flat=True))


def test_reads_and_timelines_go_after_a_week_and_all_else_stays(support, shop, approver):
    shop.on("POST", "/refunds", Answer(json={}), Answer(status=502))
    reads = [support.call("query_order", ORDER) for _ in range(3)]
    paid, unknown = support.call("refund_order", REFUND), support.call("refund_order", REFUND)
    configure(capabilities=[query_order(requires_approval=True)])
    approved, waiting = support.call("query_order", ORDER), support.call("query_order", ORDER)
    approver().decide(approved)
    support.finished(approved)
    Call.objects.update(timeline=["step"])
    entry_count = Entry.objects.count()

    assert prune(6).reads == 0
    removed = prune(8)

    assert (removed.reads, removed.timelines, Entry.objects.count()) == (3, 2, entry_count)
    assert {call.pk: call.timeline for call in Call.objects.all()} == {
        **{reply["task_id"]: [] for reply in (paid, approved)},
        **{reply["task_id"]: ["step"] for reply in (unknown, waiting)},
    }
    assert support.task(reads[0]).http == 404


def test_a_pruned_write_is_refused_rather_than_run_again(support, shop, ask, approver):
    shop.on("POST", "/refunds", Answer(json={}))
    paid = ask(request={"request_id": "r-1"})
    approver().decide(paid)
    support.finished(paid)

    assert prune(29, history_days=30).entries.count == 0
    prune(31, history_days=30)
    again = support.call("refund_order", REFUND, request_id="r-1")

    assert again.outcome == (409, "failed", "request_id_retired")
    assert (again["error"]["task_id"], again["error"]["side_effect"]) == (paid["task_id"], "applied")
    assert (len(shop.requests), kept_tasks(), ApprovalRequest.objects.count()) == (1, set(), 0)
    assert not verify().faults
    assert [entry.kind for entry in Entry.objects.order_by("position")] == ["pruning", "refusal"]


def test_pruning_stops_at_an_unresolved_call_until_it_is_resolved(support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    task_id = support.call("refund_order", REFUND)["task_id"]

    assert task_id in prune(31, history_days=30).entries.obstacle
    assert Entry.objects.order_by("pk")[0].task_id == task_id
    with days_later(20):
        interventions.resolve(person("ann", "admin"), task_id, applied=False)
    prune(40, history_days=30)
    assert kept_tasks() == {task_id}, "its resolution is still in the history"
    prune(70, history_days=30)
    assert kept_tasks() == set() and not verify().faults


def test_the_chain_and_its_checkpoints_verify_after_pruning(store, tmp_path, monkeypatch):
    announced = []

    def note(position, wired=retention.before_pruning):
        wired(position)
        announced.append((position, transaction.get_connection().in_atomic_block))

    lines = []
    for day in (0, 0, 20):
        with days_later(day):
            write(4)
            lines.append(checkpoints.make_checkpoint().line())
    (tmp_path / "kept").write_text("\n".join(lines))
    monkeypatch.setattr(retention, "before_pruning", note)

    assert prune(31, history_days=30).entries.count == 8

    report = verify([tmp_path / "kept"])
    assert (report.first, report.faults, announced) == (9, [], [(3, True), (6, True), (8, True)])
    tamper("DELETE FROM audit_entry WHERE position = 9")
    assert verify().problem == "Entry 9 is missing."


def test_pruning_never_passes_a_follower(store, monkeypatch):
    monkeypatch.setattr(followers, "functions", {"slow": len})
    write(2)
    with days_later(31), override_settings(REACH_HISTORY_DAYS=30):
        followers.functions["new"] = len
        pruned = pruning.apply_retention("test").entries

    assert pruned.count == 0 and "have not read that far" in pruned.obstacle


def test_an_entry_made_to_look_old_is_not_pruned_unless_an_operator_says_so(store):
    write(2)
    with days_later(20):
        write(2)
    tamper("UPDATE audit_entry SET at = '2001-01-01 00:00:00' WHERE position = 3")

    pruned = prune(31, history_days=30).entries

    assert pruned.count == 2 and "Entry 3" in pruned.obstacle and verify().faults
    assert prune(31, history_days=30, past_damage=True).entries.count == 1
    assert "Entry 3" in Entry.objects.latest("pk").detail["damage"][0] and not verify().faults


def test_a_write_whose_reply_was_unusable_is_remembered_as_applied(support, shop, approver):
    configure(capabilities=[refund_order(output_schema={"required": ["id"]})])
    shop.on("POST", "/refunds", Answer(json={}))
    first = support.call("refund_order", REFUND, request_id="r-1")
    assert support.cancel(first)["error"]["side_effect"] == "applied"
    prune(40)
    assert support.call("refund_order", REFUND).http == 409, "it is guarded until a person has resolved it"
    approver().post(f"/v1/tasks/{first['task_id']}/resolution", {"applied": True})

    prune(40, 30)

    error = support.call("refund_order", REFUND, request_id="r-1")["error"]
    assert (error["code"], error["side_effect"], len(shop.requests)) == ("request_id_retired", "applied", 1)


def test_an_approved_read_that_was_pruned_does_not_run_again(support, shop, approver):
    configure(capabilities=[query_order(requires_approval=True)])
    shop.on("GET", "/orders/*", Answer(json={}))
    approver().decide(first := support.call("query_order", ORDER, request_id="r-1"))
    support.finished(first)

    prune(40, 30)

    error = support.call("query_order", ORDER, request_id="r-1")["error"]
    assert (error["code"], error["side_effect"]) == ("request_id_retired", "none")
