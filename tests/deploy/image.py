"""The Dockerfile's result, made in a folder, since the tests have no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from tests.support.installation import CHECKOUT, outside_environment
from tests.support.programs import require_package_index

WHOLE_BUILD = bool(os.environ.get("REACH_TEST_WHOLE_BUILD"))


def stages():
    """Each as a list of instructions with their arguments."""
    text = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "")
    return [re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE) for stage in text.split("\nFROM ")]


def last(instruction):
    return [arguments for stage in stages() for word, arguments in stage if word == instruction][-1]


def listed(instruction):
    return json.loads(re.search(r"\[.*", last(instruction))[0])


def copy_context(folder):
    """What .dockerignore lets through."""
    lines = (CHECKOUT / ".dockerignore").read_text().splitlines()
    assert [line for line in lines if not line.startswith(("#", "!"))] == ["*", "**/__pycache__"]
    for name in (line[1:] for line in lines if line.startswith("!")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, folder / name)


def build(folder):
    """Gives the folder of its programs."""
    require_package_index()
    context, venv = folder / "context", folder / "opt"
    copy_context(context)
    (_, extras), *_ = stages()[0]
    variables = outside_environment() | {"PYTHONPATH": "", "EXTRAS": extras.removeprefix("EXTRAS=")}
    for command in _own_steps(venv) if WHOLE_BUILD else _quick_steps(venv):
        done = subprocess.run(command, shell=True, cwd=context, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return venv / "bin"


def _own_steps(venv):
    return [arguments.replace("/opt/reach", str(venv)) for word, arguments in stages()[2] if word == "RUN"]


def _quick_steps(venv):
    """The project is built and installed, and its libraries are borrowed from the tests."""
    return [
        f"{sys.executable} -m venv --without-pip {venv}",
        f"{sys.executable} -m uv pip install --python {venv} --no-deps --link-mode copy --compile-bytecode .",
        f"cd {venv}/lib/*/site-packages && echo {sysconfig.get_path('purelib')} > libraries.pth",
        _own_steps(venv)[-1].rpartition("&&")[2],
    ]
