"""The manual's recipe for each framework, run as it is printed, on a real Gitea that was imported with no edits.

The four run side by side, once, and the tests look at what each did.
"""

import hashlib
import inspect
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec

import httpx
import pytest

from routing.api.mcp.patience import SHORT_WAIT_SECONDS
from tests.support.approval_fixtures import Approver
from tests.support.gitea import run_gitea
from tests.support.gitea_assistant import UNFINISHED, assist, is_worth_retrying, report_in
from tests.support.installation import Installation, new_store, outside_environment
from tests.support.mcp import Mcp
from tests.support.samples import samples
from tests.support.scripted_model import GO_ON, OUT_OF_TURNS, TURNS, run_model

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
    def results(self):
        """What the model was shown, without the late answers for which only a busy machine makes it ask again."""
        reports = ((text, report_in(text)) for text in self.shown)
        return [text for text, it in reports if it and it.get("status") not in UNFINISHED and not is_worth_retrying(it)]

    @property
    def bytes_shown(self):
        return sum(len(text.encode()) for text in self.results)


def fill(api):
    """`plans` has the issues to count. In `notes`, the first has the file, and each framework has two of its own."""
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


class Recipe:
    """A recipe's process, and the person who types questions into it."""

    def __init__(self, code, model, variables, log):
        self._command, self._model, self._log = [sys.executable, "-uc", code], model, log
        self._environment = outside_environment() | variables
        self._start()

    def _start(self):
        with self._log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._process = subprocess.Popen(self._command, env=self._environment, text=True, bufsize=1, **pipes)
        self._watchdog = threading.Timer(600, self._process.kill)
        self._watchdog.start()

    def close(self):
        self._watchdog.cancel()
        self._process.kill()
        self._process.communicate()

    def ask(self, question):
        began, earlier, restarts = time.monotonic(), len(self._model.conversations), 0
        while True:
            print(GO_ON if self._model.conversations[earlier:] else question, file=self._process.stdin)
            if not (answer := self._process.stdout.readline().strip()):
                # OpenAI Agents lists the tools at each turn, and dies if a busy machine takes 5 s for that.
                errors, restarts = self._log.read_text(), restarts + 1
                assert re.search("(?i)timed? ?out", errors[-2000:]) and restarts <= 3, errors
                self.close()
                self._start()
            elif answer != OUT_OF_TURNS:
                held = self._model.conversations[-1]
                return Leg(answer, held.calls, held.shown, time.monotonic() - began)


def work(framework, code, reach, key):
    doomed, target = own_issues(framework)
    with run_model(assist) as model:
        variables = {"REACH_URL": reach.url, "REACH_KEY": key, "OPENAI_API_KEY": "for-tests", "no_proxy": "*"}
        variables |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url, **NO_TRACING}
        with closing(Recipe(code, model, variables, reach.folder / f"{framework}.errors")) as recipe:
            return {
                "count": recipe.ask("How many issues has robot/plans?"),
                "missing": recipe.ask("Give the title of the first of issues 998, 999, 7 in robot/plans."),
                "approval": recipe.ask(f"Delete issue {doomed} in robot/notes."),
                "copy": recipe.ask(f"Copy the attachment of issue 1 to issue {target} in robot/notes."),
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
    assert len(leg.results) <= 3 and leg.bytes_shown <= 15_000


def test_it_gets_past_two_404s_in_a_row(legs):
    assert legs["missing"].answer == "Step 7, after [404, 404]."


def test_it_waits_for_an_approval_and_goes_on(legs, framework, api):
    leg = legs["approval"]
    assert leg.answer == "Deleting it ended as success." and leg.seconds >= APPROVAL_SECONDS
    assert api.get(f"/repos/robot/notes/issues/{own_issues(framework)[0]}").status_code == 404
    if framework == "langchain_openai":
        assert leg.calls == ["reach_search_tools", "reach_write_tool"]
    else:
        assert "reach_get_outcome" in leg.calls


def test_openai_agents_default_turns_and_timeout_have_room_for_the_approval():
    """Reckoned, since on a busy machine the run itself may miss an answer and need more turns."""
    agents = pytest.importorskip("agents")
    timeout = inspect.signature(agents.mcp.MCPServerStreamableHttp).parameters["client_session_timeout_seconds"]
    assert timeout.default > SHORT_WAIT_SECONDS and agents.run.DEFAULT_MAX_TURNS == TURNS
    # Every turn waits but two searches and the answer.
    assert (TURNS - 3) * SHORT_WAIT_SECONDS > APPROVAL_SECONDS


def test_it_copies_an_attachment_that_the_model_never_sees(legs, framework, api):
    leg = legs["copy"]
    assert leg.answer == f"Copied scans.zip, of {len(ATTACHMENT)} bytes." and leg.bytes_shown < 30_000
    (copy,) = api.get(f"/repos/robot/notes/issues/{own_issues(framework)[1]}/assets").json()
    assert hashlib.sha256(api.get(copy["browser_download_url"]).content).digest() == hashlib.sha256(ATTACHMENT).digest()
