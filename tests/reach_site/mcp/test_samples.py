"""Every sample in docs/mcp.md runs, which also drives the official clients on both revisions."""

import io
import json
import re
import subprocess
from decimal import Decimal
from functools import partial

import pytest

from audit.models import Entry
from tests.support.cast import REFUND, configure, query_order, refund_order
from tests.support.http_service import Answer
from tests.support.installation import CHECKOUT, outside_environment
from tests.support.mcp import NODE_FOLDER, Mcp, find_node
from tests.support.programs import find_program, wait_until

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/mcp.md").read_text(), re.DOTALL)
SAMPLES = dict(BLOCKS)
# Clients would refuse a fitting result over the last two, were they advertised.
ORDER_SCHEMA = {
    "type": "object",
    "required": ["status"],
    "properties": {
        "status": {"minLength": 300},
        "total": {"multipleOf": Decimal("0.01")},
        "placed": {"type": "string", "format": "date-time"},
    },
}
# In place of a sample's search and call.
DIRECT = {
    "python": 'for name in "whole", "cut", "held": print((await call(name, {"order_id": "A1"}))["status"])',
    "js": 'for (const name of ["whole", "cut", "held"]) console.log((await call(name, {order_id: "A1"})).status)',
}


@pytest.fixture
def environment(gateway, support):
    return outside_environment() | {"URL": gateway.url, "KEY": support.key, "NO_PROXY": "*", "no_proxy": "*"}


def test_there_are_no_other_samples():
    assert [language for language, _ in BLOCKS] == ["json", "python", "js", "sh"]


@pytest.fixture
def start(environment, in_parallel, monkeypatch):
    """Gives a future of what a program prints. Python runs in this process, as importing the SDK takes seconds."""
    for name in ("URL", "KEY", "NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, environment[name])

    def python(code):
        output = io.StringIO()
        exec(code, {"print": partial(print, file=output)})
        return output.getvalue()

    def js(node, code):
        command = [node, "--input-type=module", "-e", code]
        done = subprocess.run(command, env=environment, cwd=NODE_FOLDER, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return lambda language, code: in_parallel.submit(python if language == "python" else partial(js, find_node()), code)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("language", ["python", "js"])
def test_an_official_client_lists_searches_calls_and_completes_an_approval(start, shop, approver, language, mode):
    configure(capabilities=[refund_order(requires_approval=True)])
    person = approver()

    client = start(language, SAMPLES[language].replace('"auto"', f'"{mode}"'))
    [waiting] = wait_until(lambda: [client.result()] if client.done() else person.queue(), 60)
    assert shop.requests == []
    person.decide(waiting)

    listed = "reach_search_tools reach_read_tool reach_write_tool reach_get_outcome reach_repeat_call"
    assert client.result(60) == f"{listed}\nrefund_order success\n"
    assert [request.json() for request in shop.requests] == [REFUND | {"order_id": "A1001"}]
    assert Entry.objects.get(kind="call", capability="refund_order").request_id == "refund-A1001"


@pytest.mark.parametrize("language", ["python", "js"])
def test_an_official_client_accepts_whole_cut_and_pending_results_of_listed_tools(start, shop, language):
    variants = {"whole": {}, "cut": {"max_output_size": 256}, "held": {"requires_approval": True}}
    configure(capabilities=[query_order(name=name, output_schema=ORDER_SCHEMA, **variants[name]) for name in variants])
    order = {"status": "s" * 300, "total": Decimal("19.99"), "placed": "yesterday"}
    shop.on("GET", "/orders/A1", Answer(json=order))
    code = re.sub(
        r"(const )?found = .*refund.{0,2}status.{0,2}\)", DIRECT[language], SAMPLES[language], flags=re.DOTALL
    )

    printed = start(language, code.replace("?tools=search", "")).result(60)

    listed = "cut held query_order refund_order whole reach_get_outcome reach_repeat_call"
    assert printed == f"{listed}\nsuccess\nsuccess\nawaiting_approval\n"


def test_the_desktop_entry_connects(gateway, support):
    text = SAMPLES["json"].replace("http://127.0.0.1:8900", gateway.url).replace("KEY", support.key)
    server = json.loads(text)["mcpServers"]["agent-reach"]
    assert Mcp(gateway.url, None, path=server["url"]).send("tools/list", headers=server["headers"])["result"]["tools"]


def test_the_curl_command_names_its_request_and_user(environment):
    find_program("curl")
    done = subprocess.run(["sh", "-c", SAMPLES["sh"]], env=environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["result"]["structuredContent"]["status"] == "success"
    assert Entry.objects.filter(kind="call", request_id="r-1", user="emp-42").exists()
