"""Which successful replies report a failure, and which only hold data that tells of one."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.adapters.errors import AdapterError
from registry.adapters.reported_failures import failure_in

RESULT, REFUSAL, FAULT, DOUBT, THROTTLED = (
    None,
    "service_refused",
    "service_fault",
    "unexpected_reply",
    "service_throttled",
)


def verdict(body, is_write, params=None):
    failure = failure_in(body, params or {"order_id": "A1"}, is_write=is_write)
    return failure and failure.code


@pytest.mark.parametrize(
    ("body", "read", "write"),
    [
        ({"ok": False}, REFUSAL, REFUSAL),
        ({"ok": False, "error": "insufficient_funds", "balance": 3, "order_id": "A1"}, REFUSAL, REFUSAL),
        ({"success": False, "errors": [{"code": 7003, "message": "No route"}], "result": None}, REFUSAL, REFUSAL),
        ({"IsSuccess": "false", "Message": "Period closed"}, REFUSAL, REFUSAL),
        ({"ok": 0, "errmsg": "no such command"}, REFUSAL, REFUSAL),
        ({"errcode": "60011", "errmsg": "no privilege", "userlist": []}, REFUSAL, REFUSAL),
        ({"code": 230002, "msg": "The bot is not in the chat", "data": {}}, REFUSAL, REFUSAL),
        ({"error_code": 110, "error_msg": "Access token invalid"}, REFUSAL, REFUSAL),
        ({"code": 40310, "message": "The mail could not be sent"}, REFUSAL, REFUSAL),
        ({"return_code": "FAIL", "return_msg": "签名错误"}, REFUSAL, REFUSAL),
        ({"status": "error", "message": "Invalid API key", "request_id": "r1"}, REFUSAL, REFUSAL),
        ({"error": {"code": "card_declined"}}, REFUSAL, REFUSAL),
        ({"error": True, "message": "No stock"}, REFUSAL, REFUSAL),
        ('\n{"ok": false, "error": "no"}\n', REFUSAL, REFUSAL),
        ({"result": {"ok": False, "error": "no"}}, REFUSAL, REFUSAL),
        ({"PayResult": {"Success": False}}, RESULT, REFUSAL),
        ({"code": 0, "data": {"success": False, "reason": "limit"}}, RESULT, REFUSAL),
        ({"orderCreate": {"order": None, "userErrors": [{"message": "No stock"}]}}, RESULT, REFUSAL),
        ({"status": "failed", "error": "card declined"}, RESULT, REFUSAL),
        ({"payment_id": 7, "success": False, "error": "card declined"}, RESULT, REFUSAL),
        ({"code": "40004", "msg": "Business Failed", "sub_code": "NO_FUNDS", "sub_msg": "余额不足"}, REFUSAL, REFUSAL),
        ({"errorMessage": "Insufficient funds"}, RESULT, REFUSAL),
        ([{"success": False, "errors": ["Name is required."]}], RESULT, REFUSAL),
        # The service may have acted before it failed.
        ({"errcode": -1, "errmsg": "system busy"}, FAULT, FAULT),
        ({"code": 500, "msg": "NullPointerException"}, FAULT, FAULT),
        ({"success": False, "message": "The bank timed out."}, FAULT, FAULT),
        ({"success": False, "message": "Session timed out."}, REFUSAL, REFUSAL),
        ({"ok": False, "error": "ratelimited"}, THROTTLED, THROTTLED),
        ({"ok": False, "error": "ratelimited", "sent": 2}, THROTTLED, DOUBT),
        ({"success": False, "status": "pending"}, REFUSAL, DOUBT),
        ({"name": "nightly", "success": False}, RESULT, DOUBT),
        ({"id": "A1", "success": False, "error": "disk full"}, RESULT, DOUBT),
        ({"id": "A1", "ok": False}, RESULT, DOUBT),
        ({"id": "A1", "status": "failed", "error": "card declined"}, RESULT, DOUBT),
        ({"id": "ch_9", "status": "failed", "amount": 25}, RESULT, DOUBT),
        ({"error": "The receipt was not sent.", "receipt": 12}, RESULT, DOUBT),
        ({"code": 1, "msg": "余额不足"}, RESULT, DOUBT),
        ({"pay": {"ok": True}, "ship": {"ok": False}}, RESULT, DOUBT),
        ({"status": "REJECTED"}, RESULT, DOUBT),
        ({"status": "失败"}, RESULT, DOUBT),
        ({"id": "p1", "state": "denied"}, RESULT, DOUBT),
        ({"resultCode": "Refused", "pspReference": "88"}, RESULT, DOUBT),
        ({"result": "error", "message": "No funds"}, RESULT, DOUBT),
        ({"status": False, "message": "No funds"}, RESULT, DOUBT),
        ({"paid": False, "failure_code": "card_declined"}, RESULT, DOUBT),
        ({"success": True, "data": {"status": "failed"}}, RESULT, DOUBT),
        # Results.
        ({"id": "A1", "status": "rejected"}, RESULT, RESULT),
        ({"id": "p1", "state": "paid", "failure_code": None}, RESULT, RESULT),
        ({"name": "dark_mode", "status": False}, RESULT, RESULT),
        ({"success": True, "data": {"id": "A1", "status": "failed"}}, RESULT, RESULT),
        ({"ok": True, "error": "deprecated_method"}, RESULT, RESULT),
        ({"errcode": 0, "errmsg": "ok", "status": "failed"}, RESULT, RESULT),
        ({"code": "000000", "msg": "Done"}, RESULT, RESULT),
        ({"code": 200, "message": "Created"}, RESULT, RESULT),
        ({"code": 1, "msg": "操作成功"}, RESULT, RESULT),
        ({"code": 4711, "description": "Hex bolt", "price": 3}, RESULT, RESULT),
        ({"code": "DE", "description": "Germany"}, RESULT, RESULT),
        ({"code": 4711, "description": "Hex bolt"}, RESULT, RESULT),
        ({"code": 123456, "message": "Your code has been sent"}, RESULT, RESULT),
        ({"error": None, "errors": [], "error_code": "0"}, RESULT, RESULT),
        ({"value": 3, "error": Decimal("0.02")}, RESULT, RESULT),
        ({"success": 0, "error": 3}, RESULT, RESULT),
        ({"imported": 5, "errors": ["Row 6 is empty."]}, RESULT, RESULT),
        ({"id": "A1", "status": "failed", "error": None, "ok": None}, RESULT, RESULT),
        ({"code": 100200, "message": "Payment processed"}, RESULT, RESULT),
        ({"code": 0, "errorMessage": "OK"}, RESULT, RESULT),
        ({"order": {"id": "A1", "status": "failed"}}, RESULT, RESULT),
        ([{"ok": False, "error": "no"}, {"ok": True}], RESULT, RESULT),
        ("{not JSON", RESULT, RESULT),
    ],
)
def test_a_reply_is_a_result_a_failure_or_in_doubt(body, read, write):
    assert (verdict(body, is_write=False), verdict(body, is_write=True)) == (read, write)


@pytest.mark.parametrize(
    "sent", [{"status": "failed"}, {"success": False, "error": "disk full"}, {"error": {"line": 3}}]
)
def test_what_a_write_sent_and_gets_back_is_not_the_services_word(sent):
    assert verdict({"id": 9, **sent}, True, {"build": sent}) is RESULT


def test_an_outcome_that_the_write_asked_for_is_no_failure():
    assert verdict({"claim": 9, "status": "REJECTED"}, True, {"decision": "rejected"}) is RESULT


def test_a_quantity_that_equals_a_new_records_id_does_not_name_it():
    declined = {"id": 1, "status": "declined"}

    assert [verdict(declined, True, sent) for sent in ({"qty": 1}, {"payment_id": 1})] == [DOUBT, RESULT]


NAMES = st.sampled_from(
    ["ok", "Success", "errcode", "code", "error", "errors", "msg", "status", "id", "data", "result"]
)
PLAIN = st.sampled_from([None, True, False, 0, -1, 40001, Decimal("1.5"), "", "failed", "{", '{"ok": false}'])
VALUES = st.recursive(PLAIN, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=8)


@settings(max_examples=200, derandomize=True)
@given(st.dictionaries(NAMES, VALUES), st.booleans())
def test_any_reply_can_be_judged_and_a_failure_keeps_it_whole(body, is_write):
    failure = failure_in(body, {}, is_write=is_write)

    assert failure is None or (isinstance(failure, AdapterError) and failure.body == body)
    affirmed = failure_in(body | {"ok": True}, {}, is_write=is_write)
    assert affirmed is None or (is_write and affirmed.code in (DOUBT, FAULT))
