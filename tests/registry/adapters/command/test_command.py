from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from reach_base.store import master_keys
from registry.adapters.command import ADAPTER
from registry.adapters.command.settings import arguments_of
from registry.adapters.errors import NotSent, ServiceFault
from registry.roles import Author
from tests.support import cast
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract import Contract
from tests.support.contract_calls import Driver, Gate
from tests.support.gate_calls import calling, example_of
from tests.support.programs import find_program, wait_until
from tests.support.subjects import SECRET, Case, Subject

SCRIPT = f"""#!/bin/sh
echo >> runs
[ "$TOKEN" = '{SECRET}' ] || {{ echo "unknown token $TOKEN" >&2; exit 77; }}
case $1 in
  order) echo '{{"status": "shipped"}}' ;;
  closed) echo 'period closed' >&2; exit 3 ;;
  slow) sleep 60 & echo $! > child; wait ;;
  crash) kill -9 $$ ;;
  flood) yes ;;
  detach) sleep 60 > /dev/null 2>&1 & echo $! > child ;;
  linger) echo started; sleep 60 & ;;
  relay) (sleep 0.1; echo late) & ;;
  say) printf %s "$3" ;;
  leak) echo "$TOKEN"; exit "$2" ;;
  variables) env ;;
esac
"""


def run(*args, params=None, **fields):
    return Case({"args": list(args), "refusal_codes": [3], "auth_failure_codes": [77]} | fields, params or {})


def other(program, endpoint, **params):
    return Case(endpoint, params, config={"program": find_program(program)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    (folder / "runs").touch()
    (folder / "tool").write_text(SCRIPT)
    (folder / "tool").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def subject(folder):
    return Subject(
        config={"program": str(folder / "tool"), "cwd": str(folder), "env": {"REGION": "north"}},
        credential={"type": "api_key", "config": {"name": "TOKEN"}, "secret": SECRET},
        received=lambda: (folder / "runs").stat().st_size,
        down={"program": str(folder / "missing")},
        success=replace(run("order", output="json"), expect={"status": "shipped"}),
        bad_parameter=run("order", "{id}", params={"id": "--all"}),
        refusal=replace(run("closed"), expect="period closed"),
        slow=run("slow"),
        dropped=run("crash"),
        oversized=run("flood"),
        text=run("say", "--", "{value}"),
        numbers=run("say", "--", "{value}", output="json"),
        leaks=(run("leak", "0"), run("leak", "1")),
    )


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "command"


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("mode", ["slow", "detach"])
def test_no_child_outlives_the_call(driver, folder, mode):
    (child := folder / "child").write_text("")

    wait_until(lambda: driver.outcome(run(mode), seconds=0.3) and child.read_text())

    wait_until(lambda: not is_running(int(child.read_text())), 10, "the child to be killed")


def test_a_child_that_keeps_the_output_open_is_waited_for_only_briefly(driver):
    lingering, relayed = (driver.reply(run(mode)) for mode in ("linger", "relay"))

    assert lingering.value == "started\n" and "left running" in lingering.truncated
    assert (relayed.value, relayed.truncated) == ("late\n", None)


def test_nothing_of_the_gateways_environment_is_inherited(driver, monkeypatch):
    monkeypatch.setenv("REACH_MASTER_KEYS", "private")

    names = {line.partition("=")[0] for line in driver.reply(run("variables", output="lines")).value}

    assert names - {"PWD", "SHLVL", "_"} == {"PATH", "LANG", "REGION", "TOKEN"}


def test_a_secret_of_several_lines_is_masked_in_output_that_is_split_into_lines(store):
    lines = ["first-line-of-a-key-1a2b3c", "second-line-of-a-key-4d5e6f"]
    credential = {"type": "api_key", "config": {"name": "KEY"}, "secret": "\n".join(lines)}
    subject = Subject({"program": find_program("printenv")}, None, credential)

    envelope = Gate("command", subject, {"show": Case({"args": ["KEY"], "output": "lines"})}).call("show")

    assert envelope["result"] == [MASK, MASK]


def test_input_larger_than_a_pipe_arrives_whether_or_not_it_is_read(driver):
    text = "é" * 200_000

    assert driver.reply(other("wc", {"args": ["-c"], "stdin": "text", "output": "json"}, text=text)).value == 400_000
    assert driver.reply(other("true", {"stdin": "text"}, text=text)).value == ""


def test_bytes_pass_as_base64_and_are_not_taken_for_text(driver):
    endpoint = {"stdin": "data", "stdin_format": "binary"}

    assert driver.reply(other("cat", endpoint | {"output": "binary"}, data="AP8Q")).value["data"] == "AP8Q"
    assert driver.error(other("cat", endpoint, data="AP8Q")).code == "unexpected_reply"
    assert driver.error(other("cat", endpoint, data="not base64")).code == "invalid_params"


def test_an_exit_code_without_a_meaning_may_have_acted(driver):
    error = driver.error(Case({"args": ["closed"]}))

    assert (error.may_have_acted, error.status, error.body) == (True, 3, {"stderr": "period closed\n"})


def test_the_probe_can_run_the_program(driver):
    driver.adapter({"program": find_program("true"), "probe_args": []}).probe(None, Deadline.after(20))
    with pytest.raises(ServiceFault):
        driver.adapter({"program": find_program("false"), "probe_args": []}).probe(None, Deadline.after(20))
    with pytest.raises(NotSent):
        driver.adapter({"program": "/"}).probe(None, Deadline.after(20))


@pytest.mark.parametrize(
    ("args", "params", "expected"),
    [
        (["--since={day}"], {"day": "-1"}, ["--since=-1"]),
        ([["-n", "{n}"], "x"], {}, ["x"]),
        ([["-n", "{n}"], "x"], {"n": 0}, ["-n", "0", "x"]),
        ([["-t", "{tags}"]], {"tags": ["a", "b"]}, ["-t", "a", "-t", "b"]),
        (["--", "{names}"], {"names": ["-a", "b c"]}, ["--", "-a", "b c"]),
        (["%{{code}}", "{a: .b}"], {}, ["%{code}", "{a: .b}"]),
    ],
)
def test_arguments_are_built_as_written(args, params, expected):
    assert arguments_of({"args": args}, params) == expected


@pytest.mark.parametrize(
    ("args", "params", "cause"),
    [
        (["{a}"], {"a": -9}, "cannot start with -"),
        (["{a}"], {"a": ["x", "+cmd"]}, "cannot start with +"),
        (["--", "{a}"], {"a": "@file"}, "cannot start with @"),
        (["{a}-x"], {"a": ""}, "cannot start with -"),
        ([["{b}", "--"], "{a}"], {"a": "-x"}, "cannot start with -"),
        (["-o{a}", "next"], {"a": ""}, "cannot be empty"),
        (["-n", "{a}", "next"], {}, "is required"),
        (["{a}"], {"a": []}, "at least one"),
        (["{a}"], {"a": [{}]}, "must be text"),
        ([["{a}", "{b}"]], {"a": "x"}, "together with a"),
        (["{a}"], {"a": "x\0"}, "NUL"),
        (["{a}"], {"a": "x" * 100_001}, "too long"),
        ([], {"a": "x"}, "not used"),
    ],
)
def test_a_value_that_would_change_the_command_is_refused(args, params, cause):
    assert cause in str(*ADAPTER.check_params({"args": args}, params))


@given(st.text("-+@= a{}", max_size=4), st.text("-+@= a{}", max_size=4))
def test_values_never_add_an_option_or_an_argument(one, two):
    with suppress(InvalidInput):
        first, second = arguments_of({"args": ["{one}{two}", "--name={two}"]}, {"one": one, "two": two})
        assert (first, second) == (one + two, f"--name={two}") and not first.startswith(("-", "+", "@"))


def test_unsafe_settings_are_refused_on_saving():
    assert "absolute" in service_problems("command", program="grep")
    assert "write a script" in service_problems("command", program="/bin/bash")
    assert "variable" in service_problems("command", program="/bin/grep", env={"A=B": "c"})
    assert "choose an option" in endpoint_problems("command", {"args": ["--{a}"]}, "a")
    assert "choose an option" in endpoint_problems("command", {"args": [["--", "{b}"], "-{a}"]}, "a", "b")
    assert not endpoint_problems("command", {"args": ["--", "-{a}"]}, "a")
    assert "did you mean 'name'" in endpoint_problems("command", {"args": ["{nme}"]}, "name")
    assert "would be dropped" in endpoint_problems("command", {}, "name")
    assert "two meanings" in endpoint_problems("command", {"refusal_codes": [0]})


def test_the_manuals_example_runs_and_only_the_host_can_change_it(store, tmp_path):
    (tmp_path / "orders.log").write_text("A1 -v paid\nA2 paid\nA3 -v paid\n")
    manifest = example_of("command", {"/var/log/shop": str(tmp_path)})

    with calling(manifest) as call:
        assert call("search_log", text="-v")["result"] == ["A1 -v paid", "A3 -v paid"]
        assert call("search_log", text="paid", limit=1)["result"] == ["A1 -v paid"]
        assert call("search_log", text="lost")["result"] == []

    manifest["capabilities"][0]["endpoint_config"]["args"][-1] = "other.log"
    with pytest.raises(InvalidInput, match="only `reach apply`"):
        cast.configure(Author.of(cast.person("ada", "admin")), **manifest)


@pytest.mark.parametrize("output", ["text", "binary"])
def test_a_program_that_is_led_to_the_master_key_does_not_show_it(store, tmp_path, output):
    key = master_keys.load()[0].text()
    (copy := tmp_path / "settings").write_text(f"before {key} after")
    case = other("cat", {"args": ["{path}"], "output": output}, path=str(copy))

    with closing(Gate("command", Subject(case.config, None), {"show": case})) as gate:
        result = gate.call("show")["result"]

    assert result == f"before {MASK} after" if output == "text" else MASK in result["data"]
