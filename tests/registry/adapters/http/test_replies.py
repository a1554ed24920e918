import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from email.utils import formatdate
from itertools import repeat

import pytest

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Limits, Login
from registry.adapters.errors import (
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    ServiceFault,
    Throttled,
)
from tests.support.http_service import CLOSE, HANG, RESET, Answer

POST = {"method": "POST"}
JSON = "application/json"
LOGIN_PAGE = "<html><body>Please sign in</body></html>"


def typed(content_type, body, status=200):
    return Answer(status=status, body=body, headers={"Content-Type": content_type})


def test_numbers_in_a_reply_keep_every_digit(service, call):
    service.on("*", "*", typed(JSON, '{"id": 9007199254740995, "amount": 12345678901234567.10}'))
    result = call()
    assert result == {"id": 9007199254740995, "amount": Decimal("12345678901234567.10")}
    assert str(result["amount"]) == "12345678901234567.10"


@pytest.mark.parametrize(
    ("expected", "answer", "result"),
    [
        ("auto", Answer(status=204), None),
        ("json", typed(JSON, ""), None),
        ("auto", typed(JSON, "\n"), None),
        ("auto", typed("application/vnd.api+json", "\ufeff[1]", 201), [1]),
        ("auto", typed(None, "[1]"), [1]),
        ("auto", typed(JSON, r'["\u0000", "\ud800"]'), ["\x00", "\ud800"]),
        ("auto", typed("Application/JSON; charset=GBK", '["订单"]'.encode("gbk")), ["订单"]),
        ("auto", typed("text/csv", "sku,name\r\nA1,Zoë\r\n"), "sku,name\r\nA1,Zoë\r\n"),
        ("auto", typed('text/plain; charset="iso-8859-1"', b"Zo\xeb"), "Zoë"),
        ("auto", typed("text/plain", "007"), "007"),
        ("auto", typed("application/soap+xml", "<a/>"), "<a/>"),
        ("text", typed("text/html", LOGIN_PAGE), LOGIN_PAGE),
        ("text", typed(JSON, "[1"), "[1"),
        ("json", typed("text/html", "[1]"), [1]),
        (
            "auto",
            typed("image/png", b"\x89P"),
            {"encoding": "base64", "content_type": "image/png", "data": "iVA="},
        ),
        (
            "binary",
            typed("text/csv", b"\x89P"),
            {"encoding": "base64", "content_type": "text/csv", "data": "iVA="},
        ),
    ],
)
def test_a_successful_reply_becomes_a_value(service, call, expected, answer, result):
    service.on("*", "*", answer)
    assert call({"reply": expected}) == result


def test_a_head_request_has_no_result_whatever_its_headers_announce(service, call):
    service.on("HEAD", "*", Answer(headers={"Content-Length": 10**12}))
    assert call({"method": "HEAD"}) is None


@pytest.mark.parametrize(
    ("expected", "content_type", "body", "cause"),
    [
        ("auto", "text/html; charset=utf-8", LOGIN_PAGE, "HTML page"),
        ("binary", "text/html", LOGIN_PAGE, "HTML page"),
        ("json", "text/html", LOGIN_PAGE, "not valid JSON"),
        ("auto", JSON, LOGIN_PAGE, "not valid JSON"),
        ("auto", None, LOGIN_PAGE, "not valid JSON"),
        ("auto", JSON, '{"a": 1', "not valid JSON"),
        ("auto", JSON, "[NaN]", "not valid JSON"),
        ("auto", JSON, '["\\u0000", 1e999999999]', "digits"),
        pytest.param("auto", JSON, "-" + "9" * 1001, "digits", id="long-integer"),
        pytest.param("auto", JSON, "[" * 300 + "]" * 300, "nested", id="deep"),
        pytest.param("auto", JSON, "[" * 100_000, "nested", id="very-deep"),
        ("auto", "text/plain; charset=martian", "hello", "charset"),
    ],
)
def test_a_200_that_is_not_what_was_expected_is_a_fault(service, failure, expected, content_type, body, cause):
    service.on("*", "*", typed(content_type, body))
    error = failure(ServiceFault, {"reply": expected})
    assert (error.code, error.transient, error.may_have_acted) == ("unexpected_reply", False, True)
    assert (error.status, error.content_type, error.body) == (200, content_type, body)
    assert cause in error.message


def test_bytes_that_are_not_text_are_never_replaced_silently(service, failure):
    service.on("*", "*", typed("text/csv", b"Zo\xeb"))
    assert failure(ServiceFault).body == "Zo\\xeb"


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *((status, BusinessRefusal) for status in (400, 403, 404, 409, 422)),
        (401, AuthenticationRefused),
        (429, Throttled),
        *((status, ServiceFault) for status in (408, 500, 502, 503, 504)),
    ],
)
def test_a_status_decides_the_error_and_the_service_sees_the_write_once(service, failure, status, kind):
    service.on("*", "*", Answer(status=status, json={"faults": ["period closed"]}))
    error = failure(kind, POST)
    assert (error.status, error.body, len(service.requests)) == (status, {"faults": ["period closed"]}, 1)
    assert error.transient == (kind in (Throttled, ServiceFault))


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (RESET, "no_answer"),
        (CLOSE, "no_answer"),
        (HANG, "timeout"),
        (Answer(body="[1", headers={"Content-Length": 9}, then=CLOSE), "no_answer"),
    ],
)
def test_a_write_without_a_whole_answer_may_have_acted(service, failure, answer, code):
    service.on("*", "*", answer)
    error = failure(NoAnswer, POST, seconds=0.5)
    assert (error.code, error.may_have_acted, len(service.requests)) == (code, True, 1)


def test_a_refused_connection_is_not_sent(service, failure):
    service.stop()
    error = failure(NotSent, POST)
    assert (error.code, error.transient) == ("service_unreachable", True)


def test_a_write_whose_time_has_run_out_is_not_sent(service, failure):
    assert failure(NotSent, POST, seconds=0).code == "timeout"
    assert service.requests == []


@pytest.mark.parametrize(("status", "kind"), [(429, Throttled), (503, ServiceFault)])
def test_retry_after_is_read_as_seconds_and_as_a_date(service, failure, status, kind):
    values = ["7", formatdate(time.time() + 600, usegmt=True), "Sun Nov  6 08:49:37 1994", "-1", "²", None]
    service.on("*", "*", *(Answer(status=status, headers={"Retry-After": value}) for value in values))
    waits = [failure(kind).retry_after for _ in values]
    assert waits == [7, pytest.approx(600, abs=60), 0, None, None, None]


def test_a_50_mb_reply_is_refused_while_streaming_and_other_calls_go_on(service, adapter_for):
    service.on("GET", "/big", Answer(body=repeat(b"x" * 2**16, 800)))
    adapter = adapter_for()

    def get(path):
        return adapter.execute(Attempt({"path": path}, {}, Deadline.after(30), read_only=True)).value

    tracemalloc.start()
    with ThreadPoolExecutor() as threads:
        big, small = threads.submit(get, "/big"), threads.submit(get, "/small")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (big.exception().code, big.exception().transient) == ("reply_too_large", False)
    assert peak < Limits.reply_bytes * 1.25
    assert small.result() == get("/small") == {"ok": True}


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status=status) for status in (200, 403, 404, 429)),
        Answer(status=302, headers={"Location": "/login"}),
        typed("text/html", LOGIN_PAGE),
        Answer(body="x", headers={"Content-Length": 10**9}),
    ],
)
def test_a_probe_is_one_get_and_accepts_any_sign_of_life(service, adapter_for, answer):
    service.on("*", "*", answer)
    adapter_for(base_url=f"{service.url}/api").probe(Login("bearer", {}, "abc"), Deadline.after(5))
    [request] = service.requests
    assert (request.method, request.target, request.headers["Authorization"]) == ("GET", "/api", "Bearer abc")


@pytest.mark.parametrize(
    ("answer", "kind"),
    [(Answer(status=401), AuthenticationRefused), (Answer(status=503), ServiceFault), (RESET, NoAnswer)],
)
def test_a_probe_reports_a_service_that_would_fail_calls(service, adapter_for, answer, kind):
    service.on("*", "*", answer)
    with pytest.raises(kind):
        adapter_for().probe(None, Deadline.after(5))
