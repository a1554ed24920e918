"""The official servers: two of revision 2025-11-25 from npm, and one of 2026-07-28 from PyPI."""

import base64
import os
import sys
from pathlib import Path

import pytest
from django.core.management import call_command

from reach_base import exact_json
from registry.importers import Standing
from registry.snapshot import current_snapshot
from tests.support.cast import agent_key
from tests.support.gate_calls import calling, import_all
from tests.support.mcp import Mcp
from tests.support.programs import Program, find_program, free_port, listening
from tests.support.stored_files import SCAN

FOLDER = Path(__file__).with_name("reference")


def node_server(name):
    script = FOLDER / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not script.exists():
        pytest.skip("run `npm ci` in tests/registry/adapters/mcp/reference")
    return find_program("node"), str(script)


def service(**config):
    return {"services": [{"name": "tools", "adapter": "mcp", "config": config}]}


def test_the_everything_server_over_http_also_after_a_restart(store, tmp_path):
    (node, script), port = node_server("everything"), free_port()

    def started():
        command = [node, "--require", FOLDER / "loopback.cjs", script, "streamableHttp"]
        program = Program(command, tmp_path / "log", env={"PATH": os.defpath, "PORT": str(port)})
        program.wait_for(lambda: listening(port))
        return program

    def read(made, link):
        return call("reach_read_resource", task_id=made["task_id"], uri=link["uri"])["result"]

    with calling(service(base_url=f"http://127.0.0.1:{port}/mcp")) as call:
        with started():
            found = import_all("tools")
            assert call("echo", message="Zoë\n订单")["result"] == "Echo: Zoë\n订单"
            weather = call("get-structured-content", location="Chicago")["result"]
            image = call("get-tiny-image")["result"][1]
            links = call("get-resource-links", count=2)
            made = call("gzip-file-as-resource", name="a.gz", data="data:text/plain,Zoe", outputType="resourceLink")
            packed = read(made, made["result"])
        with started():
            assert "Resource 2" in read(links, links["result"][2])["text"]
            assert call("get-sum", a=2, b=3)["result"] == "The sum of 2 and 3 is 5."

    assert (packed["content_type"], packed["size"]) == ("application/gzip", 23)
    assert weather.keys() == {"temperature", "conditions", "humidity"}
    assert image["content_type"] == "image/png" and image["size"] > 1000 and "data" not in image
    skipped = {each.key: each.reason for each in found.candidates if each.standing is Standing.SKIPPED}
    assert skipped == {"tool simulate-research-query": "it runs only as an MCP task, which is not followed"}


def test_the_filesystem_server_over_stdio(store, tmp_path):
    node, script = node_server("filesystem")
    (root := tmp_path / "root").mkdir()

    with calling(service(program=node, args=[script, str(root)])) as call:
        found = import_all("tools")
        written = call("write_file", path=str(root / "a.txt"), content="Zoë")
        read = call("read_text_file", path=str(root / "a.txt"))
        missing = call("read_text_file", path=str(root / "b.txt"))
        call_command("import", "--service", "tools", "--accept-reads")
        missing_as_read = call("read_text_file", path=str(root / "c.txt"))

    assert (written["status"], (root / "a.txt").read_text(), read["result"]) == ("success", "Zoë", {"content": "Zoë"})
    assert (missing["status"], "ENOENT" in missing["error"]["upstream"]["body"]) == ("unknown", True)
    assert {(each.standing, each.entry["action"]) for each in found.candidates} == {(Standing.NEW, "write")}
    writes = {name for name, each in current_snapshot().capabilities.items() if not each.is_read}
    assert (writes, len(found.candidates)) == ({"write_file", "edit_file", "create_directory", "move_file"}, 14)
    assert missing_as_read["status"] == "failed"


@pytest.mark.parametrize("size", [15_000, 40_000])
def test_a_servers_image_reaches_an_mcp_client_as_a_block_and_never_as_text(gateway, tmp_path, size):
    node, script = node_server("filesystem")
    (picture := tmp_path / "chart.png").write_bytes(b"\x89PNG\r\n\x1a\n" + SCAN[:size])

    with calling(service(program=node, args=[script, str(tmp_path)])):
        import_all("tools")
        result = Mcp(gateway.url, agent_key("support")).result("read_media_file", {"path": str(picture)})

    text, image = result["content"]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert base64.b64decode(image["data"]) == picture.read_bytes()
    assert len(text["text"]) < 1000 and len(str(result["structuredContent"])) < 1000


def test_the_time_server_over_stdio_also_when_it_is_slow_to_start(store, monkeypatch):
    monkeypatch.setattr("registry.adapters.mcp.session.DISCOVERY_SECONDS", 0.01)
    config = {"program": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}

    with calling(service(**config)) as call:
        import_all("tools")
        result = call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")["result"]

    assert "T21:00:00+09:00" in exact_json.dumps_text(result)
