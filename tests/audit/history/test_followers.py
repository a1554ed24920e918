from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import IntegrityError, connection, connections, transaction
from django.utils import timezone

from audit.history import chain, entries, followers
from audit.history.retention import prune_entries
from audit.models import Alert, Entry
from routing.search.models import SearchedTool


@pytest.fixture
def follow(store, monkeypatch):
    monkeypatch.setattr(followers, "functions", {})
    monkeypatch.setattr(followers, "BATCH", 3)
    return followers.functions.__setitem__


def write(count):
    for _ in range(count):
        entries.record(Entry.Kind.CALL)


def test_a_follower_gets_each_entry_once_and_in_order(follow):
    seen = []
    follow("test", lambda batch: seen.extend(entry.position for entry in batch))

    for count in (7, 0, 2):
        write(count)
        followers.catch_up()

    assert seen == list(range(1, 10))


def test_a_failing_follower_is_rolled_back_holds_up_nobody_and_gets_its_batch_again(follow):
    def failing(batch):
        Alert.objects.create(kind="half done")
        raise RuntimeError("no disk")

    healthy, recovered = [], []
    follow("failing", failing)
    follow("healthy", healthy.extend)
    write(5)

    with pytest.raises(RuntimeError):
        followers.catch_up()

    assert (len(healthy), followers.slowest_position()) == (5, 0)
    assert not Alert.objects.filter(kind="half done").exists()
    follow("failing", recovered.extend)
    followers.catch_up()
    assert recovered == healthy


def test_sealing_and_every_follower_share_one_check_of_each_entry(follow, monkeypatch):
    checked, first, second = [], [], []
    monkeypatch.setattr(chain, "is_authentic", lambda entry, keys: checked.append(entry.uid) or True)
    follow("first", first.extend)
    follow("second", second.extend)

    # In one transaction, so that a running server seals none of them.
    with transaction.atomic():
        write(7)
        followers.catch_up()

    assert checked == [entry.uid for entry in first] == [entry.uid for entry in second] and len(checked) == 7


def test_a_new_follower_starts_at_the_beginning_while_new_entries_are_sealed(follow):
    early, late = [], []
    follow("early", early.extend)
    write(8)
    followers.catch_up()
    follow("late", late.extend)
    write(2)

    followers.keep_up()

    assert [entry.position for entry in early] == [entry.position for entry in late] == list(range(1, 11))


def test_a_follower_whose_work_cannot_be_committed_does_not_stop_the_sealing(follow):
    follow("dangling", lambda batch: SearchedTool.objects.create(search_id=1, capability_id=1, outcome="", place=1))
    write(5)

    with pytest.raises(IntegrityError):
        followers.catch_up()

    assert (chain.current_head().position, followers.slowest_position()) == (5, 0)


def test_following_waits_for_pruning_which_would_otherwise_deadlock_with_it(store):
    """Both change the index's rows for the newest entries, each in its own order."""
    indexing, waited = ThreadPoolExecutor(1), []

    def follow_meanwhile(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if sql.startswith("DELETE FROM audit_posting") and not waited:
            waited.append(indexing.submit(followers.keep_up))
            wait(waited, timeout=0.5)
        return result

    def write_words(*texts):
        for text in texts:
            entries.record(Entry.Kind.CALL, summary={"params": text})

    # Pruning first deletes the rows of the old words, and then changes those of the shared ones.
    old, shared = (" ".join(f"{start}{number}" for number in range(20)) for start in ("old", "shared"))
    write_words(f"{old} {shared}")
    cutoff = timezone.now()
    write_words(shared)
    followers.catch_up()
    write_words(f"{old} {shared}")

    with indexing, connection.execute_wrapper(follow_meanwhile):
        assert prune_entries("ann", cutoff, lambda task_ids: ()).count == 1
        waited[0].result()
        indexing.submit(connections.close_all)

    assert followers.slowest_position() >= 3
