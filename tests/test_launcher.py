"""Other tests trust that a forked `reach` behaves as one that was started from nothing."""

import json
import signal

from tests.support.launcher import Fork

DESCRIBE = """
import json, os, sys
print(json.dumps([sys.argv, sys.path, os.getcwd(), os.getsid(0) == os.getpid(), sys.stdout.encoding, dict(os.environ)]))
sys.exit("Ended.")
"""


def test_a_fork_has_the_same_surroundings_and_ending(installation):
    command = ("shell", "--no-imports", "-c", DESCRIBE)

    forked, plain = (installation.run(*command, check=False, **more) for more in ({}, {"FOREIGN": "1"}))

    *surroundings, environment = json.loads(forked.stdout)
    assert json.loads(plain.stdout) == [*surroundings, environment | {"FOREIGN": "1"}]
    assert (forked.returncode, forked.stderr) == (plain.returncode, plain.stderr) == (1, "Ended.\n")


def test_forks_outlast_a_change_of_environment_and_report_the_signal_that_ends_them(installation, monkeypatch):
    command = ("shell", "--no-imports", "-c", "import time; print('É', flush=True); time.sleep(60)")
    before = installation.spawn("before", *command)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii:backslashreplace")
    after = installation.spawn("after", *command)

    for program, said in ((before, "É\n"), (after, "\\xc9\n")):
        assert program.wait_for(program.output) == said
        program.kill()
        assert (type(program.process), program.process.returncode) == (Fork, -signal.SIGKILL)
