"""Answers with which a server says that it has not run the tool, or not yet."""

import pytest

from tests.support.gate_calls import calling
from tests.support.http_service import Answer, run_http_service

LISTINGS = {"server/discover": {"supportedVersions": ["2026-07-28"]}, "tools/list": {"tools": [{"name": "pay"}]}}
PAID = {"result": {"content": [{"type": "text", "text": "paid"}]}}


def come_back(state):
    return {"result": {"resultType": "input_required", "requestState": state}}


@pytest.fixture
def till(store):
    """Gives each call the next of `answers`, and the last again and again."""

    def respond(request):
        message = request.json()
        if message["method"] in LISTINGS:
            return Answer(json={"id": message["id"], "result": LISTINGS[message["method"]]})
        service.calls.append(message["params"])
        answer = service.answers[min(len(service.calls), len(service.answers)) - 1]
        return Answer(json={"id": message["id"], **answer}, status=service.status)

    route = {"service": "till", "tool": "pay", "definition": {}}
    with run_http_service() as service:
        service.calls, service.status = [], 200
        service.on("POST", "/", respond)
        services = [{"name": "till", "adapter": "mcp", "config": {"base_url": service.url}}]
        tools = [{"name": "pay", "timeout_ms": 2000, "endpoint_config": route}]
        with calling({"services": services, "capabilities": tools}) as service.call:
            yield service


@pytest.mark.parametrize(("code", "status"), [(-32042, 200), (-32021, 200), (-32021, 400)])
def test_a_server_that_needs_something_first_has_done_nothing(till, code, status):
    needs = {"code": code, "message": "Connect your account first."}
    till.answers, till.status = [{"error": needs}, PAID], status

    error = till.call("pay")["error"]

    assert (error["side_effect"], error["upstream"]["body"], len(till.calls)) == ("none", needs, 1)
    till.status = 200
    assert till.call("pay")["result"] == "paid"


def test_a_call_that_is_handed_only_a_state_is_made_again_with_it(till):
    till.answers = [come_back("one"), come_back(""), PAID]

    assert till.call("pay")["result"] == "paid"
    assert [call.get("requestState") for call in till.calls] == [None, "one", ""]


def test_a_server_that_puts_a_call_off_until_the_deadline_has_done_nothing(till):
    till.answers = [come_back("again")]

    error = till.call("pay")["error"]

    assert (error["code"], error["side_effect"], error["retryable"]) == ("service_throttled", "none", True)
