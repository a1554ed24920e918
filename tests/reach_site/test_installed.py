"""`reach demo` as a newcomer gets it: installed in a fresh environment, far from the checkout."""

import json
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urljoin

import httpx
import pytest

from tests.support.installation import CHECKOUT, outside_environment
from tests.support.programs import Program, find_program, free_port, require_package_index


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it is now, committed to a repository of its own."""
    require_package_index()
    git, copy = find_program("git"), tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "dist")
    shutil.copytree(CHECKOUT, copy, ignore=ignored, dirs_exist_ok=True)
    shutil.copy(CHECKOUT / ".gitignore", copy)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Test"]):
        run(git, *arguments, cwd=copy)
    return copy


def built_wheel(repository, folder):
    """By way of the source archive, as a release is built."""
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def git_url(repository, _folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize(("source", "stop"), [(built_wheel, signal.SIGINT), (git_url, signal.SIGTERM)])
def test_the_installed_demo_does_what_it_prints_and_leaves_nothing(repository, tmp_path, source, stop):
    find_program("curl")
    uv, venv, scratch = [sys.executable, "-m", "uv"], tmp_path / "venv", tmp_path / "scratch"
    scratch.mkdir()
    run(*uv, "venv", "--python", sys.executable, venv)
    package = source(repository, tmp_path / "dist")
    run(*uv, "pip", "install", "--python", venv, "--constraint", CHECKOUT / "requirements.lock", package)
    environment = outside_environment() | {
        "PYTHONPATH": "",
        "REACH_ENCODER": "none",
        "TMPDIR": str(scratch),
        "REACH_HOME": str(scratch / "real-home"),
        "DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/real",
        "no_proxy": "127.0.0.1",
    }
    command = [venv / "bin/reach", "demo", "--port", 0]

    with Program(command, tmp_path / "demo.log", env=environment, cwd=scratch) as demo:
        demo.wait_for(lambda: "export_customers" in demo.output())
        check_curls(demo.output(), environment)
        check_pages(demo.output())
        demo.process.send_signal(stop)
        demo.process.wait(30)

    assert list(scratch.iterdir()) == []
    assert "Traceback" not in demo.output()


def check_curls(printed, environment):
    curls = re.findall(r"^  (curl .*)", printed, re.MULTILINE)
    order, refund, *_, forbidden = (json.loads(run("sh", "-c", curl, env=environment)) for curl in curls)
    assert order["result"]["status"] == "shipped"
    assert refund["status"] == "awaiting_approval"
    assert forbidden["status"] == "denied"


def check_pages(printed):
    console, api_docs, password = (
        re.search(rf"  {name} +(\S+)", printed)[1] for name in ("Console", "API", "Password")
    )
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
        login = browser.get(console)
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": browser.cookies["reach_csrf"]}
        home = browser.post(login.url, data=form)
        assert home.url == console
        for page in (login, home, browser.get(api_docs)):
            assets = re.findall(r'(?:href|src)="([^"]+\.(?:css|js))"', page.raise_for_status().text)
            assert any(asset.endswith(".css") for asset in assets)
            for asset in assets:
                assert asset.startswith("/static/")
                assert browser.get(urljoin(console, asset)).raise_for_status().content
