import threading
from decimal import Decimal

import pytest
from reach_client import Reach, exact

from tests.support import cast
from tests.support.cast import ORDER, REFUND
from tests.support.http_service import Answer
from tests.support.programs import free_port


def chat(*calls):
    asked = [
        {"id": f"c{at}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": asked}


def tool_use(id_, name, params):
    return {"type": "tool_use", "id": id_, "name": name, "input": params}


def shown(answers):
    return [exact.loads(answer["content"]) for answer in answers]


def test_calls_run_together_and_are_answered_in_order_with_their_source(connect, shop):
    together = threading.Barrier(3, timeout=8)
    shop.on("GET", "/orders/*", lambda request: (together.wait(), Answer(json=[request.path]))[1])
    answers = connect().answer(chat(*[("query_order", f'{{"order_id": "{name}"}}') for name in "ABC"]))
    assert [(answer["role"], answer["tool_call_id"]) for answer in answers] == [("tool", f"c{at}") for at in range(3)]
    for name, each in zip("ABC", shown(answers), strict=True):
        assert each.pop("retrieved_at").endswith("Z")
        assert each == {
            "status": "success",
            "tool_name": "query_order",
            "record_count": 1,
            "result": [f"/orders/{name}"],
        }


def test_a_models_digits_reach_the_service(reach, shop):
    arguments = '{"order_id": "A1", "amount": 12345678901234567.10}'
    output = [
        {"type": "reasoning"},
        {"type": "function_call", "call_id": "c", "name": "refund_order", "arguments": arguments},
    ]
    (answer,) = reach.answer({"output": output})
    assert (answer["type"], answer["call_id"]) == ("function_call_output", "c")
    assert shop.requests[0].json()["amount"] == Decimal("12345678901234567.10")


def test_each_bad_call_gets_an_answer_and_reaches_nothing(reach, shop):
    bad = ['{"order_id": ', "[1]", '{"order_id": NaN}', '{"order_id": "A", "order_id": "B"}', "", "[" * 100_000]
    answers = shown(reach.answer(chat(*[("query_order", each) for each in bad], ("made_up", "{}"))))
    assert [each["error"]["code"] for each in answers] == [
        *["malformed_request"] * 4,
        *("invalid_params", "malformed_request", "no_such_capability"),
    ]
    assert [each["tool_name"] for each in answers] == ["query_order"] * 6 + ["made_up"]
    assert shop.requests == []


def test_anthropic_gets_one_message_that_marks_errors_but_not_waiting(reach):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    blocks = [{"type": "text", "text": "Looking."}, tool_use("a", "query_order", ORDER)]
    blocks += [tool_use("b", "refund_order", REFUND), tool_use("c", "query_order", {"order_id": float("inf")})]
    (message,) = reach.answer({"role": "assistant", "content": blocks})
    assert [(each["tool_use_id"], each["is_error"]) for each in message["content"]] == [
        ("a", False),
        ("b", False),
        ("c", True),
    ]
    pending = shown(message["content"])[1]
    assert (reach.wait(pending["task_id"], 0).status, "result" in pending) == ("awaiting_approval", False)
    assert "not happened yet" in pending["hint"]
    repeat = shown(reach.answer(chat(("refund_order", exact.dumps(REFUND)))))[0]["error"]
    assert repeat["task_id"] == pending["task_id"] and "do not call it again" in repeat["hint"]


def test_a_call_cut_off_by_the_token_limit_is_not_run(reach, shop):
    blocks = [tool_use("a", "query_order", ORDER), tool_use("b", "refund_order", REFUND)]
    (message,) = reach.answer({"role": "assistant", "stop_reason": "max_tokens", "content": blocks})
    assert [each["is_error"] for each in message["content"]] == [False, True]
    cut = {"choices": [{"finish_reason": "length", "message": chat(("refund_order", exact.dumps(REFUND)))}]}
    assert "cut off" in shown(reach.answer(cut))[0]["error"]["message"]
    assert [request.method for request in shop.requests] == ["GET"]


def test_only_a_named_turn_is_taken_for_a_repeat(reach, shop):
    # Some providers number their calls afresh in each reply.
    reply = chat(("refund_order", exact.dumps(REFUND)))
    for request_id in (None, None, "turn-1", "turn-1"):
        assert shown(reach.answer(reply, request_id=request_id))[0]["status"] == "success"
    assert len(shop.requests) == 3


def test_the_model_is_told_when_the_gateway_is_down():
    down = Reach(f"http://127.0.0.1:{free_port()}", "key", retries=0)
    (answer,) = shown(down.answer(chat(("query_order", "{}"))))
    assert (answer["status"], answer["error"]["code"]) == ("failed", "gateway_unreachable")
    assert down.answer({"role": "assistant", "content": "Hello.", "tool_calls": None}) == []
    for other in ("text", {"candidates": []}, {"type": "ai", "tool_calls": [{"type": "tool_call"}]}):
        with pytest.raises(TypeError):
            down.answer(other)
