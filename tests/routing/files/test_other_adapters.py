"""One file through each kind of adapter that takes or gives bytes."""

import base64
import shutil
import sqlite3
import xmlrpc.client
from contextlib import closing

import pytest
from django.test import override_settings

from reach_base.files.content import write_all
from registry.models import Agent
from routing.calls.errors import Refusal
from routing.files.models import Owner, StoredFile
from routing.files.reading import open_file
from routing.files.writing import FileWriter
from tests.support.gate_calls import calling
from tests.support.http_service import Answer, run_http_service
from tests.support.stored_files import SCAN, described

TEXT = {"type": "string"}


def tools_of(adapter, config, **tools):
    """Each tool is given as its parameters and its endpoint."""
    capabilities = [
        {
            "name": name,
            "input_schema": {"type": "object", "required": list(properties), "properties": properties},
            "endpoint_config": {"service": adapter, **endpoint},
        }
        for name, (properties, endpoint) in tools.items()
    ]
    return {"services": [{"name": adapter, "adapter": adapter, "config": config}], "capabilities": capabilities}


def stored_scan():
    owner = Owner(Agent.objects.get(name="support").pk, "")
    return write_all(FileWriter(owner, "scan.pdf", "", None), [SCAN])["file"]


def content_of(file):
    return b"".join(open_file(StoredFile.objects.get(pk=file["file"])).pieces())


@override_settings(REACH_MAX_REPLY_BYTES=1000)
def test_a_folder_is_written_and_read_past_the_limit_on_replies(store, tmp_path):
    path = {"path": "{name}", "format": "binary"}
    save, load = (
        ({"name": TEXT, "content": TEXT}, {"operation": "write", **path}),
        ({"name": TEXT}, {"operation": "read", **path}),
    )

    with calling(tools_of("files", {"root": str(tmp_path)}, save=save, load=load)) as call:
        saved = call("save", name="a.pdf", content=stored_scan())["result"]
        loaded = call("load", name="a.pdf")["result"]

    assert saved == {"path": "a.pdf", "size": len(SCAN)} and (tmp_path / "a.pdf").read_bytes() == SCAN
    assert loaded == described(loaded, filename="a.pdf") and content_of(loaded) == SCAN


def test_a_program_reads_and_writes_a_file_that_fits_in_memory(store):
    endpoint = {"stdin": "scan", "stdin_format": "binary", "output": "binary"}

    with calling(tools_of("command", {"program": shutil.which("cat")}, copy=({"scan": TEXT}, endpoint))) as call:
        copied = call("copy", scan=(scan := stored_scan()))["result"]
        with override_settings(REACH_MAX_REPLY_BYTES=1000), pytest.raises(Refusal, match="at most 1,000 bytes"):
            call("copy", scan=scan)

    assert content_of(copied) == SCAN


def test_a_database_takes_and_gives_a_blob(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE scans (scan BLOB)")
    echo = ({"scan": {"type": "object"}}, {"statement": "SELECT :scan AS scan"})

    with calling(tools_of("sql", {"url": f"sqlite:///{tmp_path}/db"}, echo=echo)) as call:
        [row] = call("echo", scan={"encoding": "base64", "data": stored_scan()})["result"]
        [again] = call("echo", scan=row["scan"])["result"]

    assert content_of(row["scan"]) == SCAN and again == row


@override_settings(REACH_MAX_REPLY_BYTES=1000)
def test_remote_calls_stream_their_base64(store):
    scan = {"scan": TEXT | {"contentEncoding": "base64"}}
    endpoints = {
        "xmlrpc": {"method": "put", "arguments": ["{scan}"], "types": {"scan": "base64"}},
        "jsonrpc": {"method": "put"},
        "graphql": {"query": "mutation($scan: String!) { put(scan: $scan) }"},
    }
    with run_http_service() as service:
        service.on("POST", "*", Answer(status=403))
        for adapter, endpoint in endpoints.items():
            manifest = tools_of(adapter, {"base_url": service.url}, **{f"put_{adapter}": (scan, endpoint)})
            with calling(manifest) as call:
                call(f"put_{adapter}", scan=stored_scan())

    xml, rpc, graphql = service.requests
    assert xmlrpc.client.loads(xml.body)[0][0].data == SCAN
    assert rpc.json()["params"] == graphql.json()["variables"] == {"scan": base64.b64encode(SCAN).decode()}


@override_settings(REACH_FILE_QUOTA_BYTES=1000)
def test_without_room_a_read_fails_and_a_write_keeps_its_reply(store):
    copy = ({"scan": TEXT}, {"stdin": "scan", "stdin_format": "binary", "output": "binary"})
    manifest = tools_of("command", {"program": shutil.which("cat")}, peek=copy, take=copy)
    manifest["capabilities"][0]["action"] = "read"

    with calling(manifest) as call:
        read, write = call("peek", scan="AP8Q"), call("take", scan="AP8Q")

    assert read["error"]["code"] == "file_quota_exceeded"
    assert write["result"] == {"encoding": "base64", "data": "AP8Q"}
