"""Each peer's own virtual environment, made once from its lock file."""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from benchmarks.rig import CACHE
from benchmarks.tables import progress

HERE = Path(__file__).parent


def locked_version(peer, package):
    return re.search(rf"^{package}==(\S+)", (HERE / f"{peer}.lock").read_text(), re.MULTILINE)[1]


def environment(peer, python):
    """The path of the environment's Python, which `python` makes if this lock file has none yet."""
    lock = HERE / f"{peer}.lock"
    folder = CACHE / f"{peer}-{hashlib.sha256(lock.read_bytes() + str(python).encode()).hexdigest()[:12]}"
    if not ((folder / "complete").exists() and (folder / "bin/python").exists()):
        progress(f"Installing {peer} in {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        for step in (["venv", "--python", python, folder], ["pip", "sync", "--compile-bytecode", "-p", folder, lock]):
            if subprocess.run([find_uv_bin(), "--quiet", "--no-python-downloads", *step]).returncode:
                raise SystemExit(f"{peer} could not be installed; the cause is above.")
        (folder / "complete").touch()
    return folder / "bin/python"


def python_312(given):
    """The real interpreter behind the name, which may be a version manager's shim."""
    question = "import sys; assert sys.version_info[:2] == (3, 12); print(sys._base_executable)"
    if program := shutil.which(given):
        answer = subprocess.run([program, "-c", question], capture_output=True, text=True)
        if not answer.returncode:
            return Path(answer.stdout.strip()).resolve()
    raise SystemExit(
        f"ContextForge needs Python 3.12, and '{given}' is missing or is not that. Put python3.12 on PATH, name one "
        "with --python312 (conda-forge has it), or leave ContextForge out with --contestants rest mcp fastmcp."
    )
