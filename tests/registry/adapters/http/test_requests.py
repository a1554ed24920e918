import base64
import email
from decimal import Decimal
from urllib.parse import parse_qs, unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from registry.adapters.errors import NotSent
from registry.adapters.http import HttpAdapter

EXACT = {"id": 9007199254740995, "amount": Decimal("12345678901234567.10")}
UPLOAD = {"method": "POST", "params": {"v": {"in": "file"}}}
IN_HEADER = {"params": {"v": {"in": "header", "name": "X-Note"}}}

seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


def parts_of(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + request.body).get_payload()
    ]


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("../internal/users", "..%2Finternal%2Fusers"),
        ("A1?admin=1", "A1%3Fadmin%3D1"),
        ("Bay 4/ü#2", "Bay%204%2F%C3%BC%232"),
        ("%2e%2e", "%252e%252e"),
        ("..;", "..%3B"),
        ("{id}", "%7Bid%7D"),
        (Decimal("1E-7"), "0.0000001"),
        (True, "true"),
    ],
)
def test_a_path_value_is_one_encoded_segment(service, call, value, segment):
    call({"path": "/orders/{id}/lines"}, {"id": value}, {"base_url": f"{service.url}/api/"})
    assert service.requests[0].target == f"/api/orders/{segment}/lines"


def test_literal_text_in_a_path_is_escaped_once(service, call):
    call({"path": "/订单/a%2Fb/c d:run"}, config={"base_url": f"{service.url}/ü"})
    assert service.requests[0].target == "/%C3%BC/%E8%AE%A2%E5%8D%95/a%2Fb/c%20d:run"


@settings(seeded, max_examples=60)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_text_arrives_as_the_same_text(service, call, text):
    endpoint = {
        "method": "POST",
        "path": "/a/-{p}/b",
        "body_format": "form",
        "params": {"q": {"in": "query"}},
    }
    call(endpoint, {"p": text, "q": text, "f": text})
    request = service.requests[-1]
    assert [unquote(segment) for segment in request.path.split("/")] == ["", "a", f"-{text}", "b"]
    assert (request.query, parse_qs(request.body.decode())) == ({"q": [text]}, {"f": [text]})


@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE"])
def test_other_parameters_go_to_the_query_with_every_digit(service, call, method):
    call({"method": method}, {**EXACT, "open": False, "absent": None})
    [request] = service.requests
    assert (request.method, request.body) == (method, b"")
    assert request.target == "/x?id=9007199254740995&amount=12345678901234567.10&open=false"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "OPTIONS"])
def test_other_parameters_go_to_a_json_body_with_every_digit(service, call, method):
    call({"method": method, "path": "/bins/{bin}"}, {"bin": "B1", **EXACT, "note": None})
    [request] = service.requests
    assert (request.method, request.target) == (method, "/bins/B1")
    assert request.headers["Content-Type"] == "application/json"
    assert request.body == b'{"id":9007199254740995,"amount":12345678901234567.10,"note":null}'


def test_a_post_without_parameters_sends_an_empty_object(service, call):
    call({"method": "POST"})
    assert service.requests[0].body == b"{}"


@pytest.mark.parametrize(
    ("mapping", "params"),
    [
        ({"new_code": {"in": "body", "name": "code"}}, {"code": "old", "new_code": "new"}),
        ({"bin": {"in": "path", "name": "code"}}, {"bin": "old", "code": "new"}),
    ],
)
def test_a_path_code_and_a_body_code_are_separate_arguments(service, call, mapping, params):
    call({"method": "PUT", "path": "/bins/{code}", "params": mapping}, params)
    assert (service.requests[0].target, service.requests[0].json()) == ("/bins/old", {"code": "new"})


def test_a_placeholder_that_is_also_mapped_goes_to_both_places(service, call):
    call({"method": "PUT", "path": "/bins/{id}", "params": {"id": {"in": "body"}}}, {"id": 7})
    assert (service.requests[0].target, service.requests[0].json()) == ("/bins/7", {"id": 7})


@pytest.mark.parametrize(("params", "body"), [({"rows": [1, {"a": 2}]}, b'[1,{"a":2}]'), ({}, b"")])
def test_a_parameter_can_be_the_whole_body(service, call, params, body):
    call({"method": "POST", "params": {"rows": {"in": "whole_body"}}}, params)
    assert service.requests[0].body == body


@pytest.mark.parametrize(("setting", "sent"), [({}, "application/x-list+json"), ({"body_required": False}, None)])
def test_a_fixed_content_type_is_sent_without_a_body_unless_that_is_optional(service, call, setting, sent):
    fixed = {"headers": {"Content-Type": "application/x-list+json"}, "params": {"items": {"in": "whole_body"}}}
    call({"method": "POST", "path": "/x", **fixed, **setting}, {})
    assert service.requests[0].headers.get("Content-Type") == sent


def test_lists_in_a_query_are_repeated_or_joined(service, call):
    mapping = {"zone": {"in": "query", "explode": False}, "skip": {"in": "query", "name": "$skip"}}
    call({"params": mapping, "query": {"v": 2}}, {"zone": ["n", "s", "a,b"], "tag": ["x", 1], "skip": 5})
    assert service.requests[0].target == "/x?zone=n,s,a%2Cb&tag=x&tag=1&%24skip=5&v=2"


def test_headers_come_from_the_service_the_endpoint_the_parameters_and_the_attempt(service, call):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "X-Trace-Id": "t-1"}
    fixed = {"X-Version": 2, "Content-Type": "application/merge-patch+json"}
    call(
        {"method": "PATCH", "headers": fixed, **IN_HEADER},
        {"v": "Zoë"},
        {"headers": {"x-version": 1, "X-Tenant": "acme", "user-agent": "shop"}},
        trace_headers=trace,
        idempotency_key="k-1",
    )
    expected = {**trace, **fixed, "X-Version": "2", "X-Tenant": "acme", "User-Agent": "shop", "X-Note": "Zoë"}
    expected["Idempotency-Key"] = '"k-1"'
    sent = service.requests[0].headers
    assert {name: sent.get_all(name) for name in expected} == {name: [expected[name]] for name in expected}


def test_a_form_keeps_its_own_content_type(service, call):
    config = {"headers": {"Content-Type": "application/json"}}
    call({"method": "POST", "body_format": "form"}, {**EXACT, "tag": ["a&b", "c=d"]}, config)
    [request] = service.requests
    assert request.headers.get_all("Content-Type") == ["application/x-www-form-urlencoded"]
    assert request.body == b"id=9007199254740995&amount=12345678901234567.10&tag=a%26b&tag=c%3Dd"


def test_files_and_fields_go_in_a_multipart_body(service, call):
    content = bytes(range(256))
    scan = {"data": base64.encodebytes(content).decode(), "filename": 'a".png', "content_type": "image/png"}
    call(UPLOAD, {"amount": EXACT["amount"], "v": [scan, "aGk="]})
    assert parts_of(service.requests[0]) == [
        ("amount", None, None, b"12345678901234567.10"),
        ("v", "a%22.png", "image/png", content),
        ("v", "v", "application/octet-stream", b"hi"),
    ]


def test_a_multipart_body_needs_no_file(service, call):
    call({"method": "POST", "body_format": "multipart"}, {"name": "Zoë"})
    assert parts_of(service.requests[0]) == [("name", None, None, "Zoë".encode())]


@pytest.mark.parametrize(
    ("endpoint", "params", "cause"),
    [
        *(({"path": "/a/{v}/b"}, {"v": value}, "cannot be empty, . or ..") for value in ("", ".", "..")),
        ({"path": "/a/{v}{w}"}, {"v": ".", "w": "."}, "cannot be empty, . or .."),
        ({"path": "/a/{v}.{w}"}, {"v": "", "w": ""}, "cannot be empty, . or .."),
        ({"path": "/a/%2E{v}"}, {"v": "."}, "cannot be empty, . or .."),
        ({"path": "/a/{v};rev=1"}, {"v": ".."}, "cannot be empty, . or .."),
        *(({"path": "/{v}"}, params, "must be text") for params in ({}, {"v": None}, {"v": [1]}, {"v": {}})),
        *(({}, {"v": value}, "goes in the query") for value in ({"a": 1}, [[1]], [None])),
        ({}, {"v": "\ud800"}, "surrogate"),
        ({"method": "DELETE"}, {"v": []}, "empty list"),
        ({"method": "POST", "body_format": "form"}, {"v": {"a": 1}}, "goes in a form"),
        *((IN_HEADER, {"v": value}, "Latin-1") for value in ("a\r\nX-Admin: 1", "a\n", "订单", "\x00")),
        (IN_HEADER, {"v": " a"}, "start or end with a space"),
        *((UPLOAD, {"v": value}, "not valid base64") for value in ("not base64!", "aGk", "é")),
        (UPLOAD, {"v": "/home/ann/scan.pdf"}, "not a path or URL"),
        *((UPLOAD, {"v": value}, "give base64") for value in (5, {}, {"data": "", "name": "a"})),
        (UPLOAD, {"v": {"data": "aGk=", "encoding": "utf-8"}}, "give base64"),
        (UPLOAD, {"v": {"data": "", "filename": "../a"}}, "no folder"),
        (UPLOAD, {"v": {"data": "", "content_type": "a/b\r\nX: 1"}}, "content_type"),
        ({"query": {"V": "fixed"}}, {"v": "mine"}, "the endpoint fixes"),
        ({"query": {"v[0]": "fixed"}}, {"v": "mine"}, "the endpoint fixes"),
        ({"params": {"checked": {"in": "query", "name": "v"}}}, {"v": 1}, "same place as 'checked'"),
        ({"method": "POST", "params": {"rows": {"in": "whole_body"}}}, {"v": 1}, "has no place"),
        ({"params": {"v": {"in": "header", "name": "Host"}}}, {"v": "other"}, "cannot set Host"),
    ],
)
def test_a_value_that_its_place_cannot_carry_is_refused_and_reaches_nothing(service, failure, endpoint, params, cause):
    problem = HttpAdapter.check_params({"path": "/x", **endpoint}, params)[0]
    assert problem.field == "v"
    assert cause in problem.message
    error = failure(NotSent, endpoint, params)
    assert (error.code, error.transient, service.requests) == ("invalid_params", False, [])


def test_a_parameter_cannot_replace_a_header_that_the_service_fixes(service, failure):
    error = failure(NotSent, IN_HEADER, {"v": "other"}, {"headers": {"x_note": "acme"}})
    assert (error.code, service.requests) == ("invalid_params", [])


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "订单"])
def test_a_trace_header_that_is_no_header_is_not_sent(service, failure, value):
    error = failure(NotSent, trace_headers={"X-Trace-Id": value})
    assert (error.transient, service.requests) == (False, [])
