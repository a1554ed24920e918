from tests.chaos.judge import judge
from tests.chaos.run import run_chaos


def test_through_every_fault_no_write_is_duplicated_unapproved_or_unrecorded_and_every_call_ends(tmp_path):
    verdict = judge(run_chaos(tmp_path, seed=1, calls=250, rate=6))

    assert {check: findings for check, findings in verdict.items() if findings} == {}
