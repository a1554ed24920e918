"""The official conformance suite, against ordinary capabilities of a real server."""

import base64
import json
import re
import subprocess
from fnmatch import fnmatchcase

import pytest

from tests.support.api import Api
from tests.support.cast import configure, query_order
from tests.support.http_service import HANG, Answer, run_http_service
from tests.support.installation import CHECKOUT
from tests.support.mcp import HANDSHAKE, MODERN, NODE_FOLDER, REVISIONS, find_node

SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js"
TASK_TOOLS = ("slow_compute", "failing_job")
PARAMETERS = {
    "greet": {"name": {"type": "string"}},
    "slow_compute": {"seconds": {"type": "number"}, "label": {"type": "string"}},
    "test_mirrored": {"region": {"type": "string", "x-mcp-header": "Region"}},
}
SCHEMAS = {name: {"properties": properties} for name, properties in PARAMETERS.items()}
SCHEMAS["json_schema_2020_12_tool"] = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": {"$anchor": "address", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def file_of(kind):
    return {"encoding": "base64", "content_type": kind, "data": base64.b64encode(b"some bytes").decode()}


ANSWERS = {
    "greet": lambda request: Answer(json=f"Hello, {request.query.get('name', [''])[0]}!"),
    # Those that ask for a minute are there to be cancelled.
    "slow_compute": lambda request: HANG if request.query.get("seconds") == ["60"] else Answer(json="done", delay=0.2),
    "failing_job": Answer(status=422),
    "test_mirrored": Answer(json="mirrored"),
    "json_schema_2020_12_tool": Answer(json="done"),
    "test_simple_text": Answer(json="This is a simple text response for testing."),
    "test_error_handling": Answer(status=422, json={"faults": ["always"]}),
    "test_image_content": Answer(body=b"\x89PNG\r\n\x1a\n\0", headers={"Content-Type": "image/png"}),
    "test_audio_content": Answer(body=b"RIFF\0\0\0\xffWAVE", headers={"Content-Type": "audio/wav"}),
    "test_embedded_resource": Answer(body=b"%PDF-\xff\0", headers={"Content-Type": "application/pdf"}),
    "test_multiple_content_types": Answer(json=[file_of("image/png"), file_of("application/pdf")]),
    "test_tool_with_progress": Answer(json="done", delay=1.5),
}


@pytest.fixture
def url(gateway, support, shop):
    """The suite can send no key, so it talks to a proxy that adds one."""
    tools = []
    for name, answer in ANSWERS.items():
        shop.on("GET", f"/{name}", answer)
        schema = {"type": "object"} | SCHEMAS.get(name, {})
        route = {"service": "shop", "path": f"/{name}"}
        tools.append(query_order(name=name, input_schema=schema, endpoint_config=route, timeout_ms=60_000, retries=0))
    configure(capabilities=tools)
    http = Api(gateway.url, support.key).http

    def forward(request):
        body = request.body
        # The suite's long-running tools are ones that the application runs in the background.
        if any(f'"name":"{name}"'.encode() in body for name in TASK_TOOLS) and b"protocol/tasks" in body:
            body = body.replace(b'"_meta":{', b'"_meta":{"async":true,')
        headers = [(name, value.strip()) for name, value in request.headers.items() if name.lower() != "content-length"]
        reply = http.request(request.method, request.target, content=body, headers=headers)
        kind = {"Content-Type": reply.headers.get("Content-Type")}
        return Answer(status=reply.status_code, body=reply.content, headers=kind)

    with run_http_service() as proxy:
        proxy.on("*", "*", forward)
        yield f"{proxy.url}/mcp?schemas=exact"


def not_applying():
    """Patterns of scenarios and checks, from the first column of the manual's table."""
    table = (CHECKOUT / "docs/mcp.md").read_text().partition("## Conformance")[2]
    return re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))


def is_named(failure, pattern):
    return any(fnmatchcase(name, pattern) for name in failure[:2])


def failures(node, url, revision, folder):
    command = [node, SUITE, "server", "--url", url, "--requirements", revision, "--output-dir", folder]
    done = subprocess.run(command, cwd=NODE_FOLDER, capture_output=True, text=True, timeout=300)
    scenarios = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(path.read_text())
        for path in folder.glob("*/checks.json")
    }
    assert len(scenarios) == {MODERN: 50, HANDSHAKE: 33}[revision], done.stdout + done.stderr
    return [
        (scenario, check["id"], revision, check.get("errorMessage"))
        for scenario, checks in scenarios.items()
        for check in checks
        if check["status"] == "FAILURE"
    ]


def test_on_both_revisions_every_check_passes_but_just_those_that_the_manual_lists(url, tmp_path, in_parallel):
    runs = [in_parallel.submit(failures, find_node(), url, revision, tmp_path / revision) for revision in REVISIONS]
    failed, excused = [each for run in runs for each in run.result()], not_applying()
    assert [each for each in failed if not any(is_named(each, pattern) for pattern in excused)] == []
    assert [pattern for pattern in excused if not any(is_named(each, pattern) for each in failed)] == []
