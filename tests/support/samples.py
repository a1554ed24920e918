"""The code samples of a page of the manual."""

import os
import re
import subprocess

from tests.support.installation import CHECKOUT
from tests.support.programs import find_program


def samples(page, *languages):
    """All of the page's blocks, in order. Naming their languages keeps a new one from going untested."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert tuple(language for language, _ in blocks) == languages
    return [code for _, code in blocks]


def run_sample(*command, **variables):
    """What it prints."""
    if "curl " in command[-1]:
        find_program("curl")
    environment = os.environ | {"NO_PROXY": "*", "no_proxy": "*"} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_like(shown, actual):
    """Whatever the manual shows is really there. `...` stands for any text, as do the fields that hold a time."""
    if not isinstance(shown, dict):
        assert shown == actual or (shown == "..." and isinstance(actual, str))
        return
    for name, value in shown.items():
        if name in ("timestamp", "retrieved_at", "latency_ms"):
            assert type(value) is type(actual[name])
        else:
            assert_like(value, actual[name])
