"""Installs each peer once from its lock file, and exports the release that the broker is compared with."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from benchmarks.rig import CACHE
from benchmarks.tables import progress
from tests.support.installation import CHECKOUT

HERE = Path(__file__).parent
TOOLBOX = HERE / "toolbox"
PACKAGES = {"fastmcp": "fastmcp", "contextforge": "mcp-contextforge-gateway", "toolbox": "@toolbox-sdk/server"}
# The last release.
RELEASE = "95a2b02"


class Unavailable(Exception):
    """A contestant cannot run on this machine. The message says why."""


def locked_version(peer):
    if peer == "toolbox":
        return json.loads((TOOLBOX / "package.json").read_text())["dependencies"][PACKAGES[peer]]
    return re.search(rf"^{PACKAGES[peer]}==(\S+)", (HERE / f"{peer}.lock").read_text(), re.MULTILINE)[1]


def install(peer, python312):
    """The program that runs the peer: Toolbox's own, or the Python of the peer's environment."""
    if peer == "toolbox":
        return toolbox()
    return environment(peer, python_312(python312) if peer == "contextforge" else Path(sys.executable).resolve())


def toolbox():
    """The compiled program itself, without the Node script that npm puts in front of it."""
    folder = CACHE / f"toolbox-{hashlib.sha256((TOOLBOX / 'package-lock.json').read_bytes()).hexdigest()[:12]}"
    if not (folder / "complete").exists():
        if not shutil.which("npm"):
            raise Unavailable("npm is not on PATH")
        progress(f"Installing toolbox in {folder}")
        shutil.copytree(TOOLBOX, folder, dirs_exist_ok=True)
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        if subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode:
            raise SystemExit("toolbox could not be installed; the cause is above.")
    if not (program := next(folder.glob("node_modules/@toolbox-sdk/server-*/bin/toolbox"), None)):
        raise Unavailable("npm installed no build of it for this machine")
    (folder / "complete").touch()
    return program


def export_release(folder):
    """Copy the last release's files from the git history into a new folder."""
    if not shutil.which("git"):
        raise Unavailable("git is not on PATH; name a checkout with --against")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise Unavailable(f"the git history does not have commit {RELEASE}; name a checkout with --against")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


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
        f"ContextForge needs Python 3.12, and '{given}' is missing or is not that. Put python3.12 on PATH, or name "
        "one with --python312 (conda-forge has it)."
    )
