"""Whatever its format, a reply with too many values is refused before they are built, and a write may have acted."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from reach_base import reply_limits
from registry.adapters import payloads, queues
from registry.adapters.errors import ServiceFault
from registry.adapters.mcp.messages import parse_message
from registry.adapters.xmlrpc import messages as xmlrpc
from tests.support.gate_calls import calling

MANY = b"[" + b",".join([b"1"] * 200) + b"]"


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(reply_limits.limits, "max_values", 100)


def read_xmlrpc():
    items = "<value>a</value>" * 200
    body = f"<methodResponse><params><param><value><array><data>{items}</data></array></value></param></params>"
    xmlrpc.result(f"{body}</methodResponse>".encode(), None)


def read_soap():
    pytest.importorskip("zeep")
    from reach_base.http.messages import Response
    from registry.adapters.soap.replies import envelope_of

    envelope_of(Response(200, {}, b"<a " + b" ".join(b'k%d = ""' % number for number in range(200)) + b"/>"))


def read_grpc(packed_in_any):
    pytest.importorskip("grpc")
    from types import SimpleNamespace

    from google.protobuf.any_pb2 import Any
    from google.protobuf.descriptor_pb2 import SourceCodeInfo

    from reach_base.deadline import Deadline
    from registry.adapters.grpc.adapter import _reply

    message = SourceCodeInfo(location=[{"path": [1] * 200}])
    if packed_in_any:
        inner, message = message, Any()
        message.Pack(inner)
    _reply(SimpleNamespace(output_type=message.DESCRIPTOR), message.SerializeToString(), 10_000, Deadline.after(5))


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda: payloads.decoded(MANY, "json", "The file"), id="files, programs and queue replies"),
        pytest.param(lambda: parse_message(b'{"id": "1", "result": ' + MANY + b"}"), id="mcp"),
        read_xmlrpc,
        read_soap,
        pytest.param(lambda: read_grpc(False), id="grpc"),
        pytest.param(lambda: read_grpc(True), id="grpc inside Any"),
    ],
)
def test_each_format_is_held_to_the_limit(read):
    with pytest.raises(ServiceFault, match="more than 100 values") as raised:
        read()

    assert (raised.value.code, raised.value.may_have_acted, raised.value.transient) == ("reply_too_large", True, False)


def test_a_queued_message_with_too_many_values_is_shown_as_text():
    shown = queues.shown_body(MANY, {})

    assert shown["body"] == MANY.decode() and "more than 100 values" in shown["unreadable"]


def manifest(adapter, config, **endpoint):
    capability = {"name": "act", "description": "Acts", "action": "write", "input_schema": {"type": "object"}}
    return {
        "services": [{"name": "source", "adapter": adapter, "config": config}],
        "capabilities": [capability | {"endpoint_config": {"service": "source", **endpoint}}],
    }


def test_a_program_that_prints_too_many_lines_is_not_said_to_have_done_nothing(store):
    config = {"program": shutil.which("seq")}
    with calling(manifest("command", config, args=["200"], output="lines")) as call:
        reply = call("act")

    assert (reply["status"], reply["error"]["code"]) == ("unknown", "reply_too_large")


def test_a_statement_whose_rows_hold_too_many_values_is_undone(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "stock.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE bins AS SELECT value AS qty FROM json_each(?)", [MANY.decode()])
        config = {"url": f"sqlite:///{tmp_path}/stock.db"}
        with calling(manifest("sql", config, statement="UPDATE bins SET qty = 0 RETURNING qty")) as call:
            error = call("act")["error"]

        assert (error["code"], error["side_effect"]) == ("reply_too_large", "none")
        assert database.execute("SELECT sum(qty) FROM bins").fetchone() == (200,)
