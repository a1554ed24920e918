"""The adapter in docs/adapters/writing.md, installed as that page says."""

import re
import threading
import tomllib
from contextlib import ExitStack

import pytest

from reach_base import exact_json, exact_yaml
from registry.adapters import ENTRY_POINT_GROUP
from tests.support import cast, plugins
from tests.support.contract import Contract
from tests.support.http_service import serve_on_loopback
from tests.support.installation import CHECKOUT
from tests.support.programs import free_port
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/adapters/writing.md").read_text(), re.DOTALL))


@pytest.fixture(scope="module", autouse=True)
def example(tmp_path_factory):
    folder, project = tmp_path_factory.mktemp("plugin"), tomllib.loads(BLOCKS["toml"])["project"]
    (folder / "reach_lines.py").write_text(BLOCKS["python"])
    with plugins.installed(folder, project["description"], **project["entry-points"][ENTRY_POINT_GROUP]):
        yield


@pytest.fixture(scope="module")
def subject():
    commands, ended = [], threading.Event()

    def serve(connection):
        with connection.makefile("rb") as reader:
            if not (line := reader.readline()):
                return
        key, command, params = exact_json.loads(line)
        commands.append(command)
        answers = {
            "ping": {"result": "pong"},
            "echo": {"result": params.get("value")},
            "close_period": {"error": "period closed"},
            "large": {"result": "x" * REPLY_CAP},
            "who": {"result": key},
            "who_not": {"error": f"{key} may not"},
        }
        if command == "slow":
            ended.wait()
        elif command in answers:
            connection.sendall(exact_json.dumps(answers[command] if key == SECRET else {"error": "bad key"}) + b"\n")

    def case(command, **fields):
        return Case({"command": command}, **fields)

    port, stop = serve_on_loopback(serve)
    with ExitStack() as cleanup:
        cleanup.callback(stop)
        cleanup.callback(ended.set)
        yield Subject(
            config={"host": "127.0.0.1", "port": port},
            credential={"type": "key", "secret": SECRET},
            received=lambda: len(commands),
            down={"host": "127.0.0.1", "port": free_port()},
            success=case("ping", expect="pong"),
            bad_parameter=case("echo", params={"undeclared": 1}, input_schema={"type": "object"}),
            refusal=case("close_period", expect="period closed"),
            slow=case("slow"),
            dropped=case("hang_up"),
            oversized=case("large"),
            text=case("echo"),
            numbers=case("echo"),
            leaks=(case("who"), case("who_not")),
        )


class TestContract(Contract):
    adapter = "lines"


def test_it_is_under_60_lines():
    assert len(BLOCKS["python"].splitlines()) < 60


def test_the_manifest_on_the_page_applies(store, monkeypatch):
    monkeypatch.setenv("TILL_KEY", SECRET)
    (manifest,) = exact_yaml.load_all(BLOCKS["yaml"].replace("till.example", "127.0.0.1").encode())

    assert len(cast.configure(**manifest).changes) == 3
