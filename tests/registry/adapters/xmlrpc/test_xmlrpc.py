"""Against the standard library's server."""

import re
from datetime import datetime
from decimal import Decimal
from xmlrpc.client import Fault
from xmlrpc.server import SimpleXMLRPCDispatcher

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.adapters.errors import BusinessRefusal, ServiceFault
from registry.adapters.xmlrpc import ADAPTER, messages
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.http_service import Answer
from tests.support.remote_calls import apply_example, run_behind_http, scripted, subject_at, through_gate
from tests.support.subjects import REPLY_CAP, SECRET, Case

SERVER = SimpleXMLRPCDispatcher(allow_none=True, use_builtin_types=True)
TYPES = {"due": "dateTime", "scan": "base64", "rate": "double"}


def refuse(code=7, message="period closed"):
    raise Fault(code, message)


SERVER.funcs = {
    "orders.since": lambda since: [{"id": "A1", "placed": since, "label": b"\x00\xff"}],
    "echo": lambda value: value,
    "shown": lambda value: repr(value),
    "hex": lambda value: value.encode().hex(),
    "refuse": refuse,
    "crash": lambda: 1 / 0,
    "large": lambda: "x" * REPLY_CAP,
    "leak": lambda: [SECRET, f"key={SECRET}".encode() * 9],
    "leak_in_fault": lambda: refuse(message=SECRET),
}


def response(value):
    return f"<methodResponse><params><param><value>{value}</value></param></params></methodResponse>"


def answer(request):
    if request.method != "POST":
        return Answer(status=501)
    if b">mirror<" in request.body:  # The library's own numbers are floats and 32-bit integers.
        return Answer(body=response(re.search(r"(?s)<value>(.*)</value>", request.body.decode())[1]))
    return Answer(body=SERVER._marshaled_dispatch(request.body), headers={"Content-Type": "text/xml"})


def call(method, params=None, arguments=None, **fields):
    listed = {} if arguments is None else {"arguments": arguments}
    return Case({"method": method, "types": TYPES} | listed, params or {}, **fields)


@pytest.fixture(scope="module")
def service():
    with run_behind_http(answer) as running:
        yield running


@pytest.fixture(scope="module")
def subject(service):
    return subject_at(
        service,
        success=call("echo", {"id": "A1", "note": None}, expect={"id": "A1", "note": None}),
        bad_parameter=call("echo", {"id": "bell\x07"}),
        refusal=call("refuse", expect="period closed", config=service.config | {"refusal_codes": [7]}),
        slow=call("slow"),
        dropped=call("dropped"),
        oversized=call("large"),
        text=call("hex", arguments=["{value}"], pick=lambda text: bytes.fromhex(text).decode()),
        numbers=call("mirror", arguments=["{value}"]),
        leaks=(call("leak"), call("leak_in_fault")),
    )


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "xmlrpc"


def test_the_manuals_example(service, store, monkeypatch):
    apply_example("xmlrpc", service.config, monkeypatch)
    order = {"id": "A1", "placed": "2026-01-31T09:30:00", "label": {"encoding": "base64", "data": "AP8="}}
    assert through_gate("recent_orders", since="2026-01-31T09:30:00")["result"] == [order]


def test_dates_bytes_and_doubles_arrive_as_such_at_any_depth(driver):
    params = {"lines": [{"due": "2026-01-31", "scan": "AP8=", "rate": 2}], "text": "2026-01-31"}
    seen = {"lines": [{"due": datetime.fromisoformat("2026-01-31"), "scan": b"\x00\xff", "rate": 2.0}]}
    assert driver.reply(call("shown", params)).value == repr(seen | {"text": "2026-01-31"})


@pytest.mark.parametrize(
    "params",
    [
        {"due": "2026-01-31T09:30:00+08:00"},
        {"due": "2026-01-31T09:30:00.0000001"},
        {"due": "soon"},
        {"scan": "not base64!"},
        {"rate": "1"},
        {"id": 2**63},
        {"fields": {"a\x01": 1}},
    ],
)
def test_a_value_that_would_change_on_the_way_is_refused_unsent(driver, params):
    before = driver.received()
    assert (driver.error(call("echo", params)).code, driver.received()) == ("invalid_params", before)


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (call("crash"), ServiceFault),
        (call("refuse", {}, [-32603]), ServiceFault),
        (call("refuse", {}, [0, "Failed to invoke method pay in class Till: null"]), ServiceFault),
        (call("refuse", {}, [2, "Uncaught exception divided by 0 in method pay"]), ServiceFault),
        (call("refuse", {}, ["Server", "Illegal division by zero"]), ServiceFault),
        (call("refuse", {}, [500]), ServiceFault),
        (call("refuse"), ServiceFault),
        (call("refuse", action="read"), BusinessRefusal),
        (call("refuse", {}, [-32602]), BusinessRefusal),
    ],
)
def test_neither_an_uncaught_exception_nor_a_writes_unlisted_code_is_a_refusal(driver, case, kind):
    assert type(driver.error(case)) is kind


def test_a_400_does_not_make_a_refusal_of_a_writes_unlisted_code(service, driver):
    code = "<member><name>faultCode</name><value><int>7</int></value></member>"
    text = "<member><name>faultString</name><value>No receipt</value></member>"
    body = f"<methodResponse><fault><value><struct>{code}{text}</struct></value></fault></methodResponse>"
    config = scripted(service, Answer(status=400, body=body), Answer(status=400, body="Bad Request"))
    assert [driver.error(call("echo", config=config)).may_have_acted for _ in range(2)] == [True, False]


def test_a_reply_that_is_no_response_is_an_error_and_no_entity_is_read(service, driver, tmp_path):
    (private := tmp_path / "private").write_text("hidden words")
    for body in (
        f'<!DOCTYPE r [<!ENTITY e SYSTEM "{private.as_uri()}">]>{response("&e;")}',
        f'<!DOCTYPE r SYSTEM "{service.url}/dtd">{response("1")}',
        "<html><body>Log in</body></html>",
        response("<int>many</int>"),
        response("<double>1e99999</double>"),
        response("<array><data><value>" * 300 + "</value></data></array>" * 300),
        "",
    ):
        error = driver.error(call("echo", config=scripted(service, Answer(body=body))))
        assert error.code == "unexpected_reply" and "hidden words" not in str(error.body)
    assert "/dtd" not in [request.path for request in service.requests]


def test_a_reply_is_read_in_its_charset(service, driver):
    reply = Answer(body=response("订单").encode("gbk"), headers={"Content-Type": "text/xml; charset=GBK"})
    assert driver.reply(call("echo", config=scripted(service, reply))).value == "订单"


_TEXT = st.text("a <>&]'\"\r\n\t\x85订🚚")
_PLAIN = st.none() | st.booleans() | _TEXT | st.integers(-(2**63), 2**63 - 1) | st.decimals(-(10**30), 10**30, places=9)


@settings(max_examples=30)
@given(st.recursive(_PLAIN, lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner), max_leaves=8))
def test_any_value_survives_the_codec(value):
    params = re.search(rb"(?s)<params>.*</params>", messages.call("m", [value]))[0]
    returned = messages.result(b"<methodResponse>" + params + b"</methodResponse>", None)
    assert returned == value and isinstance(returned, Decimal) == isinstance(value, Decimal)
