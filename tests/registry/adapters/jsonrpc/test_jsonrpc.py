"""Against the json-rpc library's server."""

from dataclasses import replace
from decimal import Decimal

import pytest
from jsonrpc import Dispatcher, JSONRPCResponseManager
from jsonrpc.exceptions import JSONRPCDispatchException
from jsonrpc.jsonrpc2 import JSONRPC20Request

from reach_base import exact_json
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, NotSent, ServiceFault, Throttled
from registry.adapters.jsonrpc import ADAPTER
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.http_service import Answer
from tests.support.remote_calls import apply_example, run_behind_http, scripted, subject_at, through_gate
from tests.support.subjects import REPLY_CAP, SECRET, Case


def refuse(code=4001, message="period closed"):
    raise JSONRPCDispatchException(code, message, {"period": "2026-01"})


METHODS = Dispatcher(
    {
        "orders.get": lambda order_id, with_lines=False: {"id": order_id, "status": "shipped", "lines": with_lines},
        "echo": lambda value: value,
        "arguments": lambda *given: given,
        "refuse": refuse,
        "crash": lambda: 1 / 0,
        "large": lambda: "x" * REPLY_CAP,
        "leak": lambda: SECRET,
        "leak_in_fault": lambda: refuse(message=SECRET),
    }
)


def answer(request):
    if request.method != "POST":
        return Answer(status=405)
    parsed = JSONRPC20Request.from_data(request.json())
    return Answer(json=JSONRPCResponseManager.handle_request(parsed, METHODS).data)


def call(method, params=None, arguments=None, **fields):
    return Case({"method": method} | ({} if arguments is None else {"arguments": arguments}), params or {}, **fields)


@pytest.fixture(scope="module")
def service():
    with run_behind_http(answer) as running:
        yield running


@pytest.fixture(scope="module")
def subject(service):
    return subject_at(
        service,
        success=call("orders.get", {"order_id": "A1"}, expect="shipped", pick=lambda order: order["status"]),
        bad_parameter=call("arguments", {"other": 1}, [], input_schema={"additionalProperties": True}),
        refusal=call("refuse", expect="period closed", config=service.config | {"refusal_codes": [4001]}),
        slow=call("slow"),
        dropped=call("dropped"),
        oversized=call("large"),
        text=call("echo", arguments=["{value}"]),
        numbers=call("echo"),
        leaks=(call("leak"), call("leak_in_fault")),
    )


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "jsonrpc"


def test_the_manuals_example(service, store, monkeypatch):
    apply_example("jsonrpc", service.config, monkeypatch)
    assert through_gate("get_order", order_id="A1")["result"] == {"id": "A1", "status": "shipped", "lines": True}


def test_arguments_take_their_places_and_missing_ones_are_left_out(driver):
    template = ["shop", "{a}", ["{b}"], {"limit": "{c}", "rate": Decimal("0.10")}, "{d}"]
    schema = {"type": "object", "properties": dict.fromkeys("abcd", True)}
    given = driver.reply(call("arguments", {"b": "{a}"}, template, input_schema=schema)).value
    assert given == ["shop", None, ["{a}"], {"rate": Decimal("0.10")}]


def test_an_endpoint_that_would_drop_a_parameter_or_holds_a_secret_is_refused():
    endpoint = {"method": "m", "arguments": ["{ordr}", {"password": "hunter2"}]}
    problems = " ".join(map(str, ADAPTER.check_endpoint(endpoint, {"properties": {"order": {}}})))
    assert "did you mean 'order'" in problems and "would be dropped" in problems and "looks like a secret" in problems


@pytest.mark.parametrize(
    ("method", "params", "codes", "kind"),
    [
        ("missing", {}, {}, BusinessRefusal),
        ("echo", {"wrong": 1}, {}, BusinessRefusal),
        ("crash", {}, {}, ServiceFault),
        ("refuse", {"code": -32603}, {}, ServiceFault),
        ("refuse", {"code": -32000}, {"refusal_codes": [-32000]}, BusinessRefusal),
        ("refuse", {"code": 7}, {"login_codes": [7]}, AuthenticationRefused),
    ],
)
def test_an_errors_code_says_whether_the_service_may_have_acted(service, driver, method, params, codes, kind):
    error = driver.error(call(method, params, config=service.config | codes))
    assert type(error) is kind and "code" in error.body


def test_a_code_of_the_services_own_refuses_a_read_and_leaves_a_write_in_doubt(driver):
    read, write = (driver.error(call("refuse", action=action)) for action in ("read", "write"))

    assert type(read) is BusinessRefusal
    assert (write.may_have_acted, write.transient, write.body["code"]) == (True, False, 4001)


def failed(status, code=9):
    return lambda request: Answer(status=status, json={"id": request.json()["id"], "error": {"code": code}})


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (failed(500), ServiceFault),
        (failed(500, -32601), BusinessRefusal),
        (failed(200, 500), ServiceFault),
        (failed(400), ServiceFault),
        (failed(400, -32602), BusinessRefusal),
        (failed(409), BusinessRefusal),
        (Answer(json={"id": None, "error": {"code": 9}}), ServiceFault),
        (Answer(json={"id": None, "error": {"code": -32700}}), BusinessRefusal),
        (failed(429), Throttled),
        (Answer(status=502, json={"error": {"code": 502}}), ServiceFault),
        (Answer(json={"jsonrpc": "2.0", "id": "another", "result": 1}), ServiceFault),
        (Answer(body="<html>Log in</html>", headers={"Content-Type": "text/html"}), ServiceFault),
        (Answer(status=204), ServiceFault),
    ],
)
def test_only_the_answer_to_this_request_counts(service, driver, reply, kind):
    assert type(driver.error(call("echo", config=scripted(service, reply)))) is kind


def test_a_secret_can_be_an_argument(service, subject):
    def reply(request):
        body = exact_json.dumps({"id": request.json()["id"], "result": request.json()["params"]})
        return Answer(body=body, headers={"Content-Type": "text/plain"})

    credential = {"type": "argument", "secret": SECRET, "config": {"position": 2}}
    driver = Driver(ADAPTER, replace(subject, credential=credential, config=scripted(service, reply)))
    assert driver.reply(call("m", {"id": 5}, ["shop", "{id}"])).value == ["shop", SECRET, 5]
    assert type(driver.error(call("m", {"id": 5}))) is NotSent
