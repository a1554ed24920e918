"""A shell for the manual's commands, which keeps its variables and background jobs as a reader's does."""

import itertools
import os
import shlex
import sys
from contextlib import contextmanager

from tests.support.installation import REACH, outside_environment
from tests.support.programs import Program, find_program

_PREAMBLE = f"""set -e
reach() {{ {shlex.join(REACH)} "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
while read -r step <&3; do . "./$step.sh" > "$step.out"; : > "$step.done"; done 3< steps
"""


@contextmanager
def terminal(folder):
    """Gives a function that runs commands in `folder` and returns their output. A command that fails fails the test."""
    find_program("curl")
    os.mkfifo(folder / "steps")
    own = {"REACH_HOME": str(folder / "home"), "REACH_ENCODER": "none", "no_proxy": "127.0.0.1"}
    numbers = itertools.count()

    def run(commands):
        step = next(numbers)
        (folder / f"{step}.sh").write_text(commands)
        print(step, file=steps, flush=True)
        shell.wait_for((folder / f"{step}.done").exists, seconds=120)
        return (folder / f"{step}.out").read_text()

    with (
        Program(["sh", "-c", _PREAMBLE], folder / "log", env=outside_environment() | own, cwd=folder) as shell,
        (folder / "steps").open("w") as steps,
    ):
        yield run
