from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.test import override_settings

from audit.history import chain, checkpoints, faults, followers, sealing, verification
from audit.models import Alert, ChainHead, Entry, RequestedCheck, Verification
from tests.support.history import copy_of, finish_requested_check, tamper, write


@pytest.fixture(autouse=True)
def _ten_entries(store, monkeypatch):
    monkeypatch.setattr(faults, "BATCH", 4)
    monkeypatch.setattr(sealing, "BATCH", 3)
    write(10)


def edit(assignment, position=5):
    return f"UPDATE audit_entry SET {assignment} WHERE position = {position}"


def delete(condition):
    return f"DELETE FROM audit_entry WHERE position {condition}"


def head_says(column, position):
    link = f"(SELECT link FROM audit_entry WHERE position = {position})"
    return f"UPDATE audit_chainhead SET {column}position = {position}, {column}link = {link}"


def alerts():
    return Alert.objects.filter(kind="failed_verification", severity="critical")


def standing():
    return [fault.position for fault in verification.standing_faults()]


def check_now():
    verification.request_check("ann")
    finish_requested_check()


def first_fault(*files):
    fault = verification.verify(files).faults[0]
    assert alerts().exists()
    return fault.position, fault.text


def test_an_untouched_history_verifies_with_what_was_pending():
    write(2, seal=False)

    report = verification.verify()

    assert (report.first, report.last, report.faults, alerts().count()) == (1, 12, [], 0)
    assert list(Entry.objects.order_by("pk").values_list("position", flat=True)) == list(range(1, 13))


UNSEAL = "UPDATE audit_entry SET position = NULL, link = ''"
ATTACKS = {
    "edit": ([edit("agent = 'other'")], 5, "altered"),
    "edit a summary": ([edit("summary = '{}'")], 5, "altered"),
    "garble": ([edit("detail = 'not json'")], 5, "altered"),
    "pass blanking off as erasure": ([edit("summary = '{}', salt = '', erasure_mac = mac")], 5, "altered"),
    "delete": ([delete("= 5")], 5, "missing"),
    "delete and close the gap": (
        [delete("= 9"), edit("position = 9", 10), head_says("", 9)],
        9,
        "not where it was sealed",
    ),
    "reorder": ([edit("position = 99"), edit("position = 5", 6), edit("position = 6", 99)], 5, "reordered"),
    "reorder by id": ([edit("id = id + 100")], 5, "reordered"),
    "have an entry sealed again": ([edit("position = NULL")], 5, "missing"),
    "duplicate": ([copy_of(5)], 11, "copy of entry 5"),
    "plant before the start": ([copy_of(5), "UPDATE audit_entry SET position = 0 WHERE link = ''"], 0, "before"),
    "plant after the end": ([copy_of(5), "UPDATE audit_entry SET position = 50 WHERE link = ''"], 50, "after"),
    "truncate the tail": ([delete("> 7")], 8, "8 to 10 are missing"),
    "truncate the tail and move the head": ([delete("> 7"), head_says("", 7)], 8, "ends was altered"),
    "truncate the tail and drop the head": ([delete("> 7"), "DELETE FROM audit_chainhead"], 8, "ends was altered"),
    "drop the head and have the rest sealed again": (
        [delete("= 5"), UNSEAL, "DELETE FROM audit_chainhead"],
        1,
        "follows a break",
    ),
    "delete everything with the head": ([delete("> 0"), "DELETE FROM audit_chainhead"], 1, "ends was altered"),
    "truncate the start": ([delete("< 4")], 1, "1 to 3 are missing"),
    "forge a prune": ([head_says("pruned_", 3), delete("< 4")], 1, "1 to 3 are missing"),
    "delete everything": ([delete("> 0")], 1, "1 to 10 are missing"),
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_tampering_is_named_and_further_sealing_does_not_cover_it(attack):
    statements, position, words = ATTACKS[attack]
    tamper(*statements)

    found, text = first_fault()

    assert found == position and words in text, text
    write(4)
    assert verification.verify().faults and not Entry.objects.filter(position=None).exists()


@pytest.mark.parametrize("change", ["at = 'never'", "position = 'x'", "position = 4.5", "agent = CAST(x'ff' AS TEXT)"])
def test_a_column_of_the_wrong_type_is_a_fault_and_stops_nothing(change):
    if connection.vendor == "postgresql":
        change = "at = 'infinity'"
    tamper(edit(change))
    write(2)
    followers.catch_up()

    assert verification.verify().faults and chain.current_head().position == 12


@pytest.mark.parametrize("change", ["agent = 'other'", "summary = '{'"])
def test_the_sealer_neither_blesses_a_false_entry_nor_stops_at_it(change, monkeypatch):
    seen = []
    monkeypatch.setattr(followers, "functions", {"test": seen.extend})
    tamper(copy_of(1), f"UPDATE audit_entry SET uid = 'new', {change} WHERE link = ''")
    write(2)
    followers.catch_up()

    assert alerts().count() == 1 and [entry.position for entry in seen[-3:]] == [10, 12, 13]
    assert [fault.position for fault in verification.verify().faults] == [11]


def test_an_entry_edited_for_the_sealer_and_restored_afterwards_still_shows():
    tamper(edit("position = NULL, agent = 'other'", 10))
    sealing.seal()
    tamper(edit("agent = 'support'", 11))

    assert "when it was sealed" in verification.verify().faults[-1].text


def test_background_verification_comes_round_to_an_old_entry_and_remembers_the_fault(monkeypatch):
    monkeypatch.setattr(verification, "SLICE", 3)
    verification.verify()
    tamper(edit("agent = 'other'"))

    found = [len(verification.verify_some().faults) for _ in range(4)]

    assert (found, alerts().count()) == ([0, 1, 0, 0], 1)
    assert "Entry 5" in verification.current_state().problem


def test_a_fault_stands_until_its_own_part_is_checked_again(monkeypatch):
    monkeypatch.setattr(verification, "SLICE", 5)
    tamper(edit("agent = 'other'", 2), edit("agent = 'other'", 9))
    verification.verify()
    tamper("UPDATE audit_entry SET agent = 'support'")

    verification.verify_some()
    assert standing() == [9] and "Entry 9" in verification.current_state().problem

    verification.verify_some()
    assert (standing(), verification.current_state().problem) == ([], "")


def test_a_requested_check_goes_on_from_where_its_last_turn_ended(monkeypatch):
    monkeypatch.setattr(verification, "STEP_SECONDS", 0)
    tamper(edit("agent = 'other'", 2), delete("= 9"))
    turns = []

    # In one transaction, so that a running server takes none of the turns.
    with transaction.atomic():
        assert verification.request_check("ann")
        while not RequestedCheck.objects.get().finished_at:
            assert not verification.request_check("bob") and verification.current_state().completed_at is None
            verification.continue_requested_check()
            turns.append((RequestedCheck.objects.get().reached, standing()))
            write(5)

    assert turns == [(4, [2]), (8, [2]), (10, [2, 9])]
    assert alerts().exists() and verification.request_check("bob")


def test_a_requested_check_alerts_at_its_first_fault_and_at_its_end(monkeypatch):
    monkeypatch.setattr(verification, "STEP_SECONDS", 0)
    tamper("UPDATE audit_entry SET agent = 'other'")
    problems = []

    with transaction.atomic():
        verification.request_check("ann")
        while not RequestedCheck.objects.get().finished_at:
            verification.continue_requested_check()
            problems.append(verification.current_state().problem.rpartition(": ")[2])

    assert (problems, alerts().count()) == (["4.", "4.", "10."], 2)


def test_an_upgrade_names_again_the_faults_that_were_known():
    tamper(delete("IN (3, 7)"))
    Verification.objects.update_or_create(pk=1, defaults={"problem": "Entry 3 is missing. Faults in all: 2."})

    import_module("audit.migrations.0003_encryption_faults_and_subjects").find_faults_again(apps, None)
    finish_requested_check()

    assert standing() == [3, 7]


@pytest.fixture
def kept(tmp_path):
    with override_settings(REACH_CHECKPOINT_FILE=tmp_path / "checkpoints"):
        checkpoints.keep_checkpoint()
        yield tmp_path / "checkpoints"


@pytest.mark.parametrize(("written_since", "words"), [(0, "is missing"), (5, "is not the one")])
def test_only_a_checkpoint_shows_a_rollback(kept, written_since, words):
    earlier_head = ChainHead.objects.get()
    write(3)
    checkpoints.keep_checkpoint()
    checkpoints.keep_checkpoint()
    assert verification.verify([kept]).checkpoints == 2
    tamper(delete("> 10"))
    earlier_head.save()
    chain.note_end()
    write(written_since)
    assert not verification.verify().faults

    checkpoints.keep_checkpoint()

    assert alerts().exists() and len(kept.read_text().splitlines()) == 2
    position, text = first_fault(kept)
    assert position == 13 and words in text


def roll_back_behind(file):
    earlier_head = ChainHead.objects.get()
    write(3)
    file.write_text(f"{checkpoints.make_checkpoint().line()}\n")
    tamper(delete("> 10"))
    earlier_head.save()
    chain.note_end()


def test_the_background_finds_a_rollback_until_the_file_is_moved_aside(kept):
    roll_back_behind(kept)

    verification.verify_some()
    verification.verify()
    assert standing() == [13]

    kept.unlink()
    verification.verify_some()
    assert standing() == []


def test_a_check_without_the_checkpoints_does_not_clear_what_they_showed(tmp_path):
    roll_back_behind(given := tmp_path / "given")
    verification.verify([given])

    check_now()
    verification.verify_some()
    verification.verify()
    assert standing() == [13]

    given.write_text(f"{checkpoints.make_checkpoint().line()}\n")
    verification.verify([given])
    assert standing() == []


def test_a_checkpoint_cannot_be_forged(kept):
    kept.write_text(kept.read_text().replace('"position":10', '"position":9') + "[1]\n")

    assert [fault.text[:6] for fault in verification.verify([kept]).faults] == ["Line 1", "Line 2"]


@pytest.mark.parametrize("change", [delete("= 12"), edit("id = id + 100", 11), edit("id = -id", 12)])
def test_an_old_head_does_not_get_a_changed_history_sealed_again(change):
    earlier_head = ChainHead.objects.get()
    write(3)
    write(3)
    tamper(change, f"{UNSEAL} WHERE position > 10")
    earlier_head.save()

    sealing.seal()

    assert alerts().exists()
    assert "removed or sealed again" in first_fault()[1]


def test_a_copy_is_found_however_its_time_is_spelt():
    if connection.vendor == "sqlite":
        tamper(edit("at = replace(at, ' ', 'T')"))
    tamper(copy_of(5))

    assert "copy of entry 5" in first_fault()[1]


@pytest.mark.parametrize("torn", ['{"pos', '{"position":11,"link":"ab', "\0\0\0"])
def test_a_torn_checkpoint_is_no_fault_and_hides_no_rollback(kept, torn):
    earlier_head = ChainHead.objects.get()
    kept.write_text(kept.read_text() + torn)
    write(3)
    checkpoints.keep_checkpoint()
    kept.write_text(kept.read_text() + torn)
    report = verification.verify([kept])
    assert (report.checkpoints, report.faults) == (2, [])
    tamper(delete("> 10"))
    earlier_head.save()

    checkpoints.keep_checkpoint()

    assert "Entry 13 is missing" in alerts().get().message
