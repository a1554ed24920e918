import pytest

from audit import group_commit
from audit.models import Alert
from audit.rows import release_connection


def test_each_thread_gets_its_own_outcome_and_a_failure_undoes_only_its_own_work(store, in_parallel):
    def write(number):
        Alert.objects.create(message=str(number))
        if number % 7 == 0:
            raise ValueError(number)
        return number

    def commit(number):
        try:
            return group_commit.commit(lambda: write(number))
        finally:
            release_connection()

    outcomes = {number: in_parallel.submit(commit, number) for number in range(300)}

    for number, outcome in outcomes.items():
        if number % 7:
            assert outcome.result() == number
        else:
            with pytest.raises(ValueError, match=f"^{number}$"):
                outcome.result()
    stored = sorted(map(int, Alert.objects.values_list("message", flat=True)))
    assert stored == [number for number in range(300) if number % 7]
