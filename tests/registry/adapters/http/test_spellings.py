"""Lists, objects and raw bodies, in the places where only text fits."""

from urllib.parse import unquote

import pytest

from registry.adapters.errors import NotSent


def placed(place, **options):
    path = "/x/{v}" if place == "path" else "/x"
    return {"method": "POST", "path": path, "params": {"v": {"in": place, **options}}}


BRACKETS = placed("query", style="brackets")
PIPES = placed("query", explode=False, delimiter="pipe")
TEXT_BODY = placed("whole_body") | {"body_format": "text"}


def test_no_item_of_a_list_can_leave_its_segment(service, call):
    call(placed("path", explode=False), {"v": ["a,b", "../c", 7]})
    assert service.requests[0].target == "/x/a%2Cb,..%2Fc,7"


def test_brackets_nest_and_their_keys_stay_text(service, call):
    call(BRACKETS, {"v": {"a&b=c": [1, 2], "rows": [{"id": True}], "unset": None}})
    assert service.requests[0].query == {"v[a&b=c][]": ["1", "2"], "v[rows][0][id]": ["true"]}


def test_lists_are_joined_in_a_header_and_by_other_delimiters(service, call):
    call(placed("header", explode=False), {"v": ["a", "b"]})
    call(PIPES, {"v": ["a,b", "c"]})
    assert service.requests[0].headers["v"] == "a,b"
    assert unquote(service.requests[1].target) == "/x?v=a,b|c"


def test_a_multipart_field_can_be_json(service, call):
    call(placed("body", style="json") | {"body_format": "multipart"}, {"v": {"a": [1]}})
    assert b'Content-Type: application/json\r\n\r\n{"a":[1]}' in service.requests[0].body


def test_a_raw_body_does_not_take_the_services_content_type(service, call):
    config = {"headers": {"Content-Type": "application/json"}}
    call(TEXT_BODY, {"v": "Zoë"}, config)
    call(TEXT_BODY | {"body_format": "binary"}, {"v": {"data": "AP8=", "content_type": "image/png"}}, config)
    assert [(request.headers["Content-Type"], request.body) for request in service.requests] == [
        ("text/plain; charset=utf-8", "Zoë".encode()),
        ("image/png", b"\x00\xff"),
    ]


@pytest.mark.parametrize(
    ("endpoint", "value", "cause"),
    [
        (BRACKETS, {"a][admin": 1}, "brackets"),
        (BRACKETS, {"ids": []}, "empty list"),
        (PIPES, ["a|b"], "cannot hold one"),
        (placed("header", explode=False), ["a,b"], "cannot hold one"),
        (placed("path", explode=False), [], "cannot be empty"),
        (placed("path", explode=False), [".."], "cannot be empty"),
        (TEXT_BODY, {"a": 1}, "must be text"),
    ],
)
def test_a_value_that_would_change_the_structure_is_not_sent(service, failure, endpoint, value, cause):
    assert cause in str(failure(NotSent, endpoint, {"v": value}))
    assert service.requests == []
