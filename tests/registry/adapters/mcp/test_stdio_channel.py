import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from reach_base.store import master_keys
from registry.adapters.base import Attempt, Limits
from registry.adapters.errors import NotSent
from registry.adapters.mcp import McpAdapter
from tests.support import cast
from tests.support.contract import Contract
from tests.support.contract_calls import Driver, Gate
from tests.support.gate_calls import caller, calling
from tests.support.programs import wait_until
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

SERVER = str(Path(__file__).with_name("plain_server.py"))
CREDENTIAL = {"type": "env", "config": {"name": "KEY"}, "secret": SECRET}


def tool(name, params=None, **fields):
    return Case({"tool": name, "definition": {}}, params or {}, **fields)


def config_for(log, **more):
    log.touch()
    return {"program": sys.executable, "args": ["-I", "-S", SERVER, str(log)], **more}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


class TestContract(Contract):
    adapter = "mcp"
    inapplicable = {"failed_authentication": "Over stdio there is no login to refuse."}

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        log = tmp_path_factory.mktemp("stdio") / "calls"
        return Subject(
            config=config_for(log),
            credential=CREDENTIAL,
            received=lambda: len(log.read_text().split()),
            down={"program": str(log.with_name("missing"))},
            success=tool("order", expect={"status": "shipped"}),
            bad_parameter=tool("order", {"id": 7}, input_schema={"type": "object"}),
            refusal=tool("closed", expect="closed", action="read"),
            slow=tool("slow"),
            dropped=tool("exit"),
            oversized=tool("large"),
            text=tool("echo", pick=lambda result: result["value"]),
            numbers=tool("echo", pick=lambda result: result["value"]),
            leaks=(tool("leak"),),
        )


@pytest.fixture
def driver(tmp_path):
    with closing(Driver(McpAdapter, Subject(config_for(tmp_path / "calls"), None, CREDENTIAL))) as driver:
        yield driver


def test_a_program_inherits_none_of_the_gateways_settings(driver, monkeypatch):
    monkeypatch.setenv("REACH_SOMETHING", "x")

    names = set(driver.reply(tool("surroundings")).value["surroundings"])

    assert {"KEY", "PATH"} <= names <= {"KEY", "PATH", "HOME", "LANG", "LC_CTYPE"}


def test_a_program_does_not_show_the_master_key(store, tmp_path):
    echo = tool("echo", {"value": master_keys.load()[0].text()})

    with closing(Gate("mcp", Subject(config_for(tmp_path / "calls"), None), {"echo": echo})) as gate:
        assert gate.call("echo")["result"] == {"value": MASK}


def test_each_credential_has_one_program_and_closing_ends_it_with_its_children(driver):
    first, again = (driver.reply(tool("spawn")).value["pids"] for _ in range(2))
    other = driver.outcome(tool("spawn"), CREDENTIAL | {"secret": "another"}).value["pids"]
    assert first[0] == again[0] != other[0]

    driver.close()

    wait_until(lambda: not any(map(is_running, first + again + other)), what="the programs to end")


@pytest.mark.parametrize(
    ("settings", "seen"),
    [({}, [["a"], ["b"], ["c"], ["a", "d"]]), ({"shared_session": True}, ["a", "ab", "abc", "abcd"])],
)
def test_what_a_server_keeps_for_one_caller_is_shown_to_no_other(store, tmp_path, settings, seen):
    service = {"name": "notes", "adapter": "mcp", "config": config_for(tmp_path / "calls", **settings)}
    capability = {
        "name": "remember",
        "input_schema": {"type": "object", "properties": {"note": {"type": "string"}}},
        "endpoint_config": {"service": "notes", **tool("remember").endpoint},
    }
    with calling({"services": [service], "capabilities": [capability]}):
        ann = caller("support", "ann")
        callers = [ann, caller("support", "bob"), caller("other", "ann"), ann]

        notes = [call("remember", note=note)["result"]["notes"] for call, note in zip(callers, "abcd", strict=True)]

    assert notes == [list(each) for each in seen]


def test_beyond_the_most_programs_an_idle_one_is_ended_and_never_a_busy_one(tmp_path, monkeypatch):
    def call(who, name):
        attempt = Attempt(tool(name).endpoint, {"note": who}, Deadline.after(20), False, caller=who)
        return adapter.execute(attempt).value

    monkeypatch.setattr("registry.adapters.mcp.adapter.MAX_PROGRAMS", 1)
    log = tmp_path / "calls"
    with closing(McpAdapter(config_for(log), Limits())) as adapter, ThreadPoolExecutor() as pool:
        first, held = call("ann", "remember")["pid"], pool.submit(call, "ann", "held")
        wait_until(lambda: "held" in log.read_text())

        other = call("bob", "remember")["pid"]
        wait_until(lambda: not is_running(other))
        call("ann", "release")

        assert (held.result(), call("ann", "remember")["pid"]) == ({"status": "shipped"}, first)


def test_a_message_over_the_limit_fails_only_the_call_that_it_answers(driver, tmp_path):
    driver.reply(tool("order"))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(driver.reply, tool("held"))
        wait_until(lambda: "held" in (tmp_path / "calls").read_text())

        # With one of these sizes, the id lies across two pieces of the message.
        oversized = [tool("large_id_last", {"size": 2 * REPLY_CAP - short}) for short in range(60, 200, 20)]
        codes = {driver.error(case).code for case in [tool("large"), *oversized]}
        driver.reply(tool("release"))

        assert (codes, held.result().value) == ({"reply_too_large"}, {"status": "shipped"})


def test_a_program_whose_message_never_ends_is_replaced(driver):
    assert driver.error(tool("endless")).code == "server_ended"
    assert driver.reply(tool("order")).value == {"status": "shipped"}


def test_a_call_that_times_out_is_cancelled_and_holds_up_no_other(driver, tmp_path):
    pid = driver.reply(tool("spawn")).value["pids"][0]

    wait_until(lambda: driver.error(tool("slow"), seconds=0.2).may_have_acted)

    wait_until((tmp_path / "calls.cancelled").exists)
    assert driver.reply(tool("spawn")).value["pids"][0] == pid


def test_a_server_that_has_long_been_silent_is_replaced(driver, monkeypatch):
    pid = driver.reply(tool("spawn")).value["pids"][0]
    monkeypatch.setattr("registry.adapters.mcp.stdio_channel.SILENT_SECONDS", 0)

    driver.error(tool("slow"), seconds=0.2)

    assert driver.reply(tool("spawn")).value["pids"][0] != pid


def test_a_server_may_ping_and_is_given_nothing_else(driver):
    answers = driver.reply(tool("ask")).value

    assert (answers["1"]["result"], answers["2"]["error"]["code"]) == ({}, -32601)


def test_a_flood_of_pings_takes_few_threads(driver):
    before = threading.active_count()

    driver.reply(tool("flood"))

    assert threading.active_count() - before < 50


def test_a_server_that_exits_when_asked_its_revision_is_taken_for_an_older_one(driver, tmp_path):
    touchy = config_for(tmp_path / "calls", env={"TOUCHY": "1"})

    assert driver.reply(tool("order", config=touchy)).value == {"status": "shipped"}


def test_a_program_that_cannot_start_says_why(driver):
    broken = {"program": sys.executable, "args": ["-I", "-S", "-c", "input(); raise SystemExit('no such folder')"]}

    error = driver.error(tool("order", config=broken))

    assert isinstance(error, NotSent) and error.body == "no such folder"


@pytest.mark.parametrize(
    ("config", "credential", "words"),
    [
        ({}, None, "or else `program` is required"),
        ({"program": "x", "base_url": "http://127.0.0.1:9"}, None, "and not both"),
        ({"program": "x", "headers": {}}, None, "headers: applies only with base_url"),
        ({"base_url": "http://127.0.0.1:9", "args": []}, None, "args: applies only with program"),
        ({"program": "bin/x"}, None, "must be an absolute path"),
        ({"program": "x", "env": {"API_TOKEN": "x"}}, None, "looks like a secret"),
        ({"program": "x"}, {"type": "bearer", "secret": "x"}, "must be env for a program"),
        ({"base_url": "http://127.0.0.1:9"}, CREDENTIAL, "must be env for a program"),
    ],
)
def test_unsound_settings_are_refused(store, config, credential, words):
    credentials = [{"name": "key", "service": "tools", **credential}] if credential else []

    with pytest.raises(InvalidInput, match=words):
        cast.configure(services=[{"name": "tools", "adapter": "mcp", "config": config}], credentials=credentials)
