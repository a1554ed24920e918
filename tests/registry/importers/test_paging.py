"""How a description's lists are found to be paged."""

import pytest

from reach_base import exact_json
from tests.support.descriptions import INTEGER, TEXT, TEXTS, only, openapi, operation, parameter, record, ref, swagger

FLAG = {"type": "boolean"}


def listing(*names, reply=None, headers=(), method="get", **schemas):
    response = {"content": {"application/json": {"schema": reply}}, "headers": {name: {} for name in headers}}
    parameters = [parameter(name, schema=schemas.get(name, TEXT)) for name in names]
    page = {"allOf": [record(code=INTEGER), record(data=record(list=TEXTS, count=INTEGER, parent=ref("Page")))]}
    return only(
        openapi({"/bins": {method: operation("bins", *parameters, responses={"200": response})}}, {"Page": page})
    )


def rule_of(candidate):
    rule = dict(candidate.entry["endpoint_config"].get("pages", {}))
    assert not rule or rule.pop("inferred") is True
    return rule


@pytest.mark.parametrize(
    ("names", "options", "rule"),
    [
        ("page per_page", {}, {"by": "page", "param": "page", "size_param": "per_page"}),
        ("page", {"reply": TEXTS, "page": INTEGER | {"default": 0}}, {"by": "page", "param": "page", "start": 0}),
        ("pageNo", {"reply": ref("Page")}, {"by": "page", "param": "pageNo", "items": "data.list"}),
        ("$skip $top", {}, {"by": "offset", "param": "$skip", "size_param": "$top"}),
        (
            "pageToken",
            {"reply": record(files=TEXTS, nextPageToken=TEXT)},
            {"by": "cursor", "param": "pageToken", "next": "nextPageToken", "items": "files"},
        ),
        ("starting_after limit", {}, {"by": "cursor", "param": "starting_after", "size_param": "limit"}),
        ("since", {"headers": ["Link"]}, {"by": "link"}),
        (
            "cursor",
            {"reply": record(data=TEXTS, links=record(next=record(href=TEXT)))},
            {"by": "link", "next": "links.next.href", "items": "data"},
        ),
        ("limit", {"reply": TEXTS}, {}),
        ("after limit", {"reply": TEXTS}, {}),
        ("offset", {"reply": TEXTS}, {}),
        ("page", {"reply": record(lines=TEXTS, draft=FLAG)}, {}),
        ("page limit", {"reply": record(id=TEXT, lines=TEXTS)}, {}),
        ("page limit", {"method": "post"}, {}),
        ("page limit", {"reply": ref("Missing")}, {"by": "page", "param": "page", "size_param": "limit"}),
    ],
)
def test_paging_is_inferred_from_parameters_and_the_reply(store, names, options, rule):
    assert rule_of(listing(*names.split(), **options)) == rule


def test_what_was_inferred_is_put_in_words_for_the_owner_and_the_model(store):
    page = {"name": "page", "in": "query", "type": "integer", "description": "page number (1-based)"}
    limit = {"name": "limit", "in": "query", "type": "integer"}
    responses = {"200": {"schema": record(ok=FLAG, data=TEXTS)}}

    found = only(swagger({"/bins": {"get": operation("bins", page, limit, responses=responses)}}))

    assert rule_of(found) == {"by": "page", "param": "page", "start": 1, "items": "data", "size_param": "limit"}
    assert found.paging == "by page number (page), up to 10 in a call, unless the caller sets limit"
    assert found.entry["input_schema"]["properties"]["limit"]["description"] == "Leave out to read the whole list."


def test_a_postman_request_is_judged_by_its_saved_reply_of_which_only_names_are_kept(store):
    body = exact_json.dumps_text({"orders": [{"id": 1}], "meta": {"next_cursor": "c-private"}})
    request = {"name": "Orders", "request": {"method": "GET", "url": "http://127.0.0.1:9/orders?after=c-private"}}
    saved = [{"code": 401, "body": "{}"}, {"code": 200, "body": body}]
    info = {"name": "Shop", "schema": "https://schema.getpostman.com/json/collection/v2.1.0/collection.json"}

    found = only({"info": info, "item": [request | {"response": saved}]})

    assert rule_of(found) == {"by": "cursor", "param": "after", "next": "meta.next_cursor", "items": "orders"}
    assert "c-private" not in str(found.entry)
    assert rule_of(only({"info": info, "item": [request]})) == {}
