import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.history.entries import is_authentic
from audit.models import Entry
from routing.calls.models import Call
from tests.support.api import Api
from tests.support.cast import ORDER, configure, query_order
from tests.support.values import json_values


def call_with(params):
    return b'{"capability": "query_order", "params": ' + params + b"}"


BAD_BODIES = [
    (b"", 400, "body: is not valid JSON"),
    (b'{"capability": "query_order",}', 400, "line 1 column"),
    (b"\xff\xfe{\x00}\x00", 400, "body: is not UTF-8 text"),
    (b"[]", 400, "body: must be an object, not a list"),
    (b"{}", 400, "capability: is required"),
    (b'{"capability": 7}', 400, "capability: must be a string, not a number"),
    (b'{"capability": "a", "parms": {}}', 400, "parms: is not a known field; did you mean 'params'?"),
    (b'{"capability": "a", "async": "yes"}', 400, "async: must be true or false, not a string"),
    (b'{"capability": "a", "timeout_ms": 0}', 400, "timeout_ms: must be at least 1"),
    (b'{"capability": "a", "context": {"user_id": 7}}', 400, "context.user_id: must be a string"),
    (b'{"capability": "a", "trace_id": "a\\r\\nX-Admin: 1"}', 400, "trace_id: must match"),
    (b'{"capability": "a", "trace_id": "a\\n"}', 400, "trace_id: must match"),
    (b'{"capability": "a\\u0000"}', 400, "capability: contains a NUL character"),
    (call_with(b"[]"), 400, "params: must be an object"),
    (call_with(b'{"order_id": "\\u0000"}'), 400, "params.order_id: contains a NUL character"),
    (call_with(b'{"a\\u0000": 1}'), 400, "params.a\\x00: contains a NUL character"),
    (call_with(b'{"order_id": "\\ud800"}'), 400, "params.order_id: contains half of a surrogate pair"),
    (call_with(b'{"order_id": "a", "order_id": "b"}'), 400, "order_id: is given twice"),
    (call_with(b'{"order_id": NaN}'), 400, "is not valid JSON"),
    (call_with(b'{"order_id": 1e999999999}'), 400, "params.order_id: is a number of more than 1000 digits"),
    (call_with(b'{"order_id": 1e99999999999999999999999}'), 400, "more than 1000 digits"),
    (call_with(b'{"order_id": ' + b"9" * 900_000 + b"}"), 400, "more than 1000 digits"),
    (call_with(b'{"a": ' + b"[" * 63 + b"]" * 63 + b"}"), 400, "is nested more than 64 levels deep"),
    (call_with(b"[" * 500_000), 400, "is nested too deeply"),
    (call_with(b'{"order_id": "' + b"x" * 2**20 + b'"}'), 413, "limit of 1,048,576 bytes"),
    (call_with(b"{}"), 422, "order_id: is required"),
    (call_with(b'{"order_id": 7}'), 422, "order_id: must be a string, not a number"),
    (call_with(b'{"order_id": "a", "admin": true}'), 422, "admin: is not a known field; the fields are order_id"),
    (call_with(b'{"order_id": ".."}'), 422, "order_id: "),
    (b'{"capability": "query_ordr"}', 404, "did you mean 'query_order'?"),
]


def test_bad_input_is_refused_with_its_cause_and_recorded(support, shop, subtests):
    for body, status, message in BAD_BODIES:
        with subtests.test(repr(body)[:60]):
            earlier = list(Entry.objects.values_list("pk", flat=True))

            reply = support.post("/v1/call", body)

            assert (reply.http, reply["status"]) == (status, "failed")
            assert message in reply["error"]["message"]
            assert (shop.requests, Call.objects.count()) == ([], 0)
            assert is_authentic(Entry.objects.exclude(pk__in=earlier).get(kind="refusal", code=reply["error"]["code"]))


def test_a_body_without_a_length_is_refused_once_it_passes_the_limit(support):
    response = support.http.post("/v1/call", content=(b" " * 65536 for _ in range(40)))
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("body", "status"), [(b"", 400), (b'{"purpose": "' + b"x" * 2**20 + b'"}', 413)], ids=["none", "large"]
)
def test_a_missing_or_oversized_body_is_not_read_as_an_empty_object(support, body, status):
    assert support.post("/v1/tokens", body).http == status


def test_a_wrong_method_is_refused_before_the_key_and_a_wrong_key_is_recorded_once(gateway):
    nobody = Api(gateway.url, "wrong")

    wrong_method, wrong_key = nobody.post("/v1/tools"), nobody.get("/v1/tools")

    assert (wrong_method.http, wrong_method.headers["Allow"]) == (405, "GET, HEAD")
    assert (wrong_key.http, wrong_key.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert Entry.objects.filter(kind="refusal").count() == 1


def test_every_reply_is_uncached_json_whatever_the_request_accepts(support):
    html = {"Accept": "text/html", "Content-Type": "multipart/form-data"}
    for path, status in (("/v1/tokens", 200), ("/v1/plans", 400), ("/v1/call", 400), ("/v1/nothing", 404)):
        reply = support.post(path, {}, headers=html)
        headers = [reply.headers.get(name) for name in ("Content-Type", "Cache-Control", "X-Content-Type-Options")]
        assert (reply.http, headers) == (status, ["application/json", "no-store", "nosniff"])


def test_a_byte_order_mark_is_accepted(support):
    assert support.post("/v1/call", b"\xef\xbb\xbf" + call_with(b'{"order_id": "A1"}'))["status"] == "success"


def test_text_that_sends_a_pattern_backtracking_is_refused(support, shop):
    schema = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"pattern": "^(a|a)+$"}}}
    configure(capabilities=[query_order(input_schema=schema)])

    assert support.call("query_order", {"order_id": "a" * 60 + "!"}).outcome == (422, "failed", "invalid_params")
    assert shop.requests == []


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/call", 405, "method_not_allowed"),
        ("OPTIONS", "/v1/call", 405, "method_not_allowed"),
        ("POST", "/v1/call/", 404, "no_such_route"),
        ("GET", "/v1/tasks/%00", 404, "no_such_task"),
        ("GET", "/v1/tasks/%ff%fe", 404, "no_such_task"),
        ("POST", "/v1/tasks/nothing/cancel", 404, "no_such_task"),
        ("GET", "/v1/tools?colour=red", 400, "malformed_request"),
        ("GET", "/v1/tools?%00=%ff", 400, "malformed_request"),
        ("GET", "/v1/tools?limit=1.0", 400, "malformed_request"),
        pytest.param("GET", "/v1/tools?" + "tag=a&" * 1001, 400, "malformed_request", id="too many parameters"),
    ],
)
def test_a_wrong_route_gets_the_envelope(support, method, path, status, code):
    response = support.http.request(method, path)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


@pytest.mark.parametrize("content_type", ["text/plain; charset=nonsense", "multipart/form-data", "a; b*=x'y'%zz"])
def test_the_body_is_json_whatever_it_is_labelled(support, content_type):
    reply = support.post("/v1/call", call_with(b'{"order_id": "A1"}'), headers={"Content-Type": content_type})
    assert reply["status"] == "success"


@pytest.mark.parametrize("wait", ["soon", "-1", "nan", ""])
def test_a_wait_that_is_no_number_is_refused(support, wait):
    reply = support.task(support.call("query_order", ORDER), wait=wait)
    assert (reply.http, reply["error"]["fields"][0]["field"]) == (400, "wait")


FIELDS = ["capability", "params", "request_id", "trace_id", "context", "timeout_ms", "async", "dry_run", "agent_id"]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(fields=st.dictionaries(st.sampled_from(FIELDS), json_values, max_size=2), order_id=json_values)
def test_no_request_gives_a_server_error(support, fields, order_id):
    reply = support.post("/v1/call", {"capability": "query_order", "params": {"order_id": order_id}} | fields)
    assert reply.http < 500
    assert (reply["error"] or {}).get("code") != "internal_error"
