"""The manual's recipe for each framework, run as it is printed, on a real Gitea that was imported with no edits.

The four run side by side, once, and the tests look at what each did.
"""

import hashlib
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import httpx
import pytest

from tests.support.approval_fixtures import Approver
from tests.support.gitea import run_gitea
from tests.support.gitea_assistant import RUNNING, assist, report_in
from tests.support.installation import Installation, new_store, outside_environment
from tests.support.mcp import Mcp
from tests.support.samples import samples
from tests.support.scripted_model import run_model

# In the manual's order, by the package that each needs.
FRAMEWORKS = ("agents", "pydantic_ai", "langchain_openai", "llama_index")
ISSUES, APPROVAL_SECONDS = 121, 30
ATTACHMENT = random.Random(0).randbytes(5 * 2**20)
NO_TRACING = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@dataclass(frozen=True)
class Leg:
    answer: str
    calls: list[str]
    shown: list[str]
    seconds: float

    @property
    def bytes_shown(self):
        return sum(len(text.encode()) for text in self.shown)


def fill(api):
    """`plans` has the issues to count. In `notes`, issue 1 has the file, and each framework has two of its own."""
    for repo, count in (("plans", ISSUES), ("notes", 1 + 2 * len(FRAMEWORKS))):
        api.post("/user/repos", json={"name": repo, "private": True}).raise_for_status()
        for number in range(1, count + 1):
            api.post(f"/repos/robot/{repo}/issues", json={"title": f"Step {number}"}).raise_for_status()
    api.post("/repos/robot/notes/issues/1/assets", files={"attachment": ("scans.zip", ATTACHMENT)}).raise_for_status()


def own_issues(framework):
    """The one to delete, and the one to copy to."""
    return (first := 2 + 2 * FRAMEWORKS.index(framework)), first + 1


def register(reach, gitea):
    """Import Gitea's own description, and apply the credential as it is printed."""
    reach.apply({"agents": [{"name": name} for name in FRAMEWORKS]})
    url = gitea.api_url.replace("/api/v1", "/swagger.v1.json")
    printed = reach.run("import", url, "--service", "gitea", "--activate").stdout
    (reach.folder / "login.yaml").write_text(printed[printed.index("credentials:") :])
    reach.run("apply", "login.yaml", GITEA_SECRET=gitea.token)
    reach.apply({"grants": [{"subject": name, "action": "*", "resource": "gitea/*"} for name in FRAMEWORKS]})
    reach.run("user", "ann", "--role", "admin")


def approve_slowly(approver, stop):
    seen = {}
    while not stop.wait(0.25):
        for request in approver.queue():
            if time.monotonic() - seen.setdefault(request["task_id"], time.monotonic()) >= APPROVAL_SECONDS:
                approver.decide(request)


@contextmanager
def running(recipe, reach, key, log):
    """Gives a function that types a question into the recipe, and gives what came of it."""
    with run_model(assist) as model, log.open("w") as errors:
        variables = {"REACH_URL": reach.url, "REACH_KEY": key, "OPENAI_API_KEY": "for-tests", "no_proxy": "*"}
        variables |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url, **NO_TRACING}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True, "bufsize": 1}
        with subprocess.Popen([sys.executable, "-uc", recipe], env=outside_environment() | variables, **pipes) as agent:
            (watchdog := threading.Timer(400, agent.kill)).start()

            def ask(question):
                began, earlier = time.monotonic(), len(model.conversations)
                print(question, file=agent.stdin)
                # A model that has used up its turns says so, and is asked again.
                while waiting := re.fullmatch(r"Task (\w+) is unfinished.\n", answer := agent.stdout.readline()):
                    print(f"What became of task {waiting[1]}?", file=agent.stdin)
                assert answer, log.read_text()
                held = model.conversations[earlier:]
                calls, shown = ([x for each in held for x in getattr(each, part)] for part in ("calls", "shown"))
                return Leg(answer.strip(), calls, shown, time.monotonic() - began)

            try:
                yield ask
            finally:
                watchdog.cancel()
                agent.kill()


def work(framework, recipe, reach, key):
    doomed, target = own_issues(framework)
    with running(recipe, reach, key, reach.folder / f"{framework}.errors") as ask:
        return {
            "count": ask("How many issues has robot/plans?"),
            "missing": ask("Give the title of the first of issues 998, 999, 7 in robot/plans."),
            "approval": ask(f"Delete issue {doomed} in robot/notes."),
            "copy": ask(f"Copy the attachment of issue 1 to issue {target} in robot/notes."),
        }


@pytest.fixture(scope="module")
def gitea():
    if missing := [name for name in FRAMEWORKS if not find_spec(name)]:
        pytest.skip(f"{', '.join(missing)} of the dev extra must be installed")
    with run_gitea() as server:
        yield server


@pytest.fixture(scope="module")
def api(gitea):
    login = {"Authorization": f"Bearer {gitea.token}"}
    with httpx.Client(base_url=gitea.api_url, headers=login, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def runs(gitea, api, tmp_path_factory):
    """For each framework, a finished future of its legs."""
    folder, stop = tmp_path_factory.mktemp("recipes"), threading.Event()
    recipes = samples("frameworks.md", *["python"] * len(FRAMEWORKS))
    with new_store(folder / "home") as store, Installation(store, folder) as reach, ThreadPoolExecutor(6) as threads:
        filling = threads.submit(fill, api)
        register(reach, gitea)
        keys = list(map(reach.key, FRAMEWORKS))
        approver = Approver(reach.url, reach.run("key", "--user", "ann").stdout.strip())
        reach.start()
        # The first search builds the index, which on a busy machine could outlast a framework's patience.
        Mcp(reach.url, keys[0]).call("reach_search_tools", {"query": "issues"})
        filling.result()
        approving = threads.submit(approve_slowly, approver, stop)
        started = {
            name: threads.submit(work, name, recipe, reach, key)
            for name, recipe, key in zip(FRAMEWORKS, recipes, keys, strict=True)
        }
        wait(started.values())
        stop.set()
        approving.result()
        assert "Traceback" not in reach.logs()
    return started


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def legs(runs, framework):
    return runs[framework].result()


def test_it_counts_the_issues_in_three_calls_and_15_kb(legs):
    leg = legs["count"]
    assert leg.answer == f"It has {ISSUES}."
    # Only a busy machine makes it ask again for an answer that was late.
    answers = [report for report in map(report_in, leg.shown) if report and report.get("status") not in RUNNING]
    assert len(answers) <= 3 and leg.bytes_shown <= 15_000


def test_it_gets_past_two_404s_in_a_row(legs):
    assert legs["missing"].answer == "Step 7, after [404, 404]."


def test_it_waits_for_an_approval_and_goes_on(legs, framework, api):
    leg = legs["approval"]
    assert leg.answer.endswith(" is success.") and leg.seconds >= APPROVAL_SECONDS
    assert api.get(f"/repos/robot/notes/issues/{own_issues(framework)[0]}").status_code == 404
    polls = [report_in(text) for name, text in zip(leg.calls, leg.shown, strict=True) if name == "reach_get_outcome"]
    if framework == "langchain_openai":
        assert leg.calls == ["reach_search_tools", "reach_write_tool"]
    else:
        assert "awaiting_approval" in [report["status"] for report in polls if report]


def test_it_copies_an_attachment_that_the_model_never_sees(legs, framework, api):
    leg = legs["copy"]
    assert leg.answer == f"Copied scans.zip, of {len(ATTACHMENT)} bytes." and leg.bytes_shown < 30_000
    (copy,) = api.get(f"/repos/robot/notes/issues/{own_issues(framework)[1]}/assets").json()
    assert hashlib.sha256(api.get(copy["browser_download_url"]).content).digest() == hashlib.sha256(ATTACHMENT).digest()
