import pytest

from audit.history import entries, followers
from audit.models import Alert, Entry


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
