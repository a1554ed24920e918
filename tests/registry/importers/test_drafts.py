import copy
import re
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reach_base.problems import InvalidInput
from reach_base.schemas import Schema
from registry.importers import import_operations
from registry.importers.prose import describe_operation
from registry.models import Capability
from tests.support import cast
from tests.support.descriptions import (
    INTEGER,
    NOWHERE,
    TEXT,
    TEXTS,
    imported,
    only,
    openapi,
    operation,
    parameter,
    previewed,
    record,
    ref,
    swagger,
)

pytestmark = pytest.mark.usefixtures("store")

PETS = {
    "Pet": record("kind", kind=TEXT) | {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}},
    "Cat": {"allOf": [ref("Pet"), record(lives=INTEGER)]},
    "Dog": {"allOf": [ref("Pet"), record(lives=INTEGER, bark=TEXT)]},
    "Row": record("id", "name", id=INTEGER | {"readOnly": True}, name=TEXT),
}


def with_field(schema):
    return openapi({"/x": {"post": operation("act", body=record(v=schema))}}, PETS)


def names(paths, **options):
    return [candidate.name for candidate in previewed(openapi(paths), **options).candidates]


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        (TEXT | {"nullable": True, "enum": ["a"]}, ["a", None], ["b"]),
        ({"allOf": [ref("Row")], "nullable": True}, [None, {"name": "n"}], [{}]),
        ({"anyOf": [INTEGER, {"nullable": True}]}, [1, None], ["a"]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [Decimal("0.1")], [0]),
        ({"type": "number", "maximum": 5, "exclusiveMaximum": False}, [5], [6]),
        ({"type": ["integer", "null"], "exclusiveMaximum": 5}, [4, None], [5]),
        ({"allOf": [ref("Row"), {"required": ["id"]}]}, [{"name": "n"}], [{"id": 1}]),
        ({"allOf": [{"minimum": 1}, {"minimum": 5}]}, [5], [4]),
        (ref("Pet"), [{"kind": "cat", "lives": 9}], [{"lives": 9}, {"kind": "cat", "lives": "9"}]),
        ({"patternProperties": {"^x": INTEGER}, "additionalProperties": False}, [{"x1": 1}], [{"x1": "a"}]),
        (TEXT | {"enum": [200, True, "no"]}, ["200", "true", "no"], [200]),
        (TEXTS | {"enum": ["a"]}, [["a"]], [["b"]]),
        ({"type": "Long", "xml": {}, "x-go": 1, "pattern": "(", "minimum": "n/a"}, [0], ["a"]),
        ({"maxLength": Decimal("2.0"), "minimum": "1", "exclusiveMinimum": "yes"}, ["ab", 2], ["abc", 1]),
    ],
)
def test_a_converted_schema_means_what_the_original_did(schema, accepted, refused):
    validator = Schema(only(with_field(schema)).entry["input_schema"])
    assert [value for value in [*accepted, *refused] if not validator.problems({"v": value})] == accepted


def test_a_draft_is_short_and_flat():
    body = {"allOf": [ref("Row"), record("size", size=INTEGER | {"title": "Size", "example": 3, "format": "int64"})]}
    search = operation("findBins", body=body, summary="Find bins", description="By **size**. More.", tags=["bins"])
    assert only(openapi({"/search": {"post": search}}, PETS)).entry == {
        "name": "findBins",
        "state": "draft",
        "send_defaults": False,
        "description": "Find bins. By size.",
        "tags": ["bins"],
        "action": "write",
        "input_schema": record("name", "size", name=TEXT, size=INTEGER),
        "endpoint_config": {"service": "depot", "method": "POST", "path": "/search"},
    }


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("net > 0; A && B", None),
        ("> 0 if a <b and c> d, as List<Order> of price*qty*rate and name__in", None),
        (
            "# Title\r\n\r\nSee [the docs](http://x) and `a<b`. Two, e.g. This. Three.",
            "See the docs and a<b. Two, e.g. This.",
        ),
        ("<p>One <b>bold</b><br/>line &amp; more.</p><script>alert(1)</script>", "One bold line & more."),
        ("查询订单。返回状态。第三句。", "查询订单。返回状态。"),
        ("word " * 200, "word " * 58 + "word…"),
    ],
)
def test_markup_goes_and_text_stays(written, kept):
    assert describe_operation("", written) == (kept or written)


def test_names_are_valid_distinct_and_independent_of_order():
    ids = ["a" * 69 + "1", "a" * 69 + "2", "same", "same", "bins.list/all", "查询", "2fa", None]
    paths = {f"/p{index}/{{id}}": {"get": operation(name)} for index, name in enumerate(ids)}
    found = names(paths)
    assert len(set(found)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in found)
    assert found[4:] == ["bins_list_all", "get_p5_by_id", "get_2fa", "get_p7_by_id"]
    assert names(dict(reversed(paths.items()))) == found[::-1]


def test_a_taken_name_gets_the_services_prefix_and_keeps_it():
    cast.configure(services=[cast.http_service("shop", NOWHERE)], capabilities=[cast.query_order()])
    paths = {"/o": {"get": operation("query_order")}}
    assert imported(openapi(paths)).candidates[0].name == "depot_query_order"
    assert Capability.objects.get(name="query_order").routes.get().service.name == "shop"
    cast.configure(delete=[Capability.objects.get(name="query_order")])
    assert names(paths) == ["depot_query_order"]


def test_the_credentials_parameters_are_left_out_and_its_scheme_is_suggested():
    schemes = {
        "inQuery": {"type": "apiKey", "in": "query", "name": "k"},
        "inHeader": {"type": "apiKey", "in": "header", "name": "X-Pass"},
    }
    headers = [parameter(name, "header", required=True) for name in ("x-pass", "Authorization", "Accept", "If-Match")]
    act = operation("act", parameter("k", required=True), parameter("nextToken"), *headers)
    found = previewed(openapi({"/x": {"get": act}}, components={"securitySchemes": schemes}))
    assert list(found.candidates[0].entry["input_schema"]["properties"]) == ["nextToken", "If-Match"]
    assert len(found.candidates[0].notes) == 3
    assert found.credential == {"type": "api_key", "config": {"location": "header", "name": "X-Pass"}}


@pytest.mark.parametrize(
    ("method", "unusable", "reason"),
    [
        ("post", operation("a", body=ref("Missing")), "is not in this file"),
        ("post", operation("a", body=ref("Loop")), "leads back to itself|lead to each other"),
        ("get", operation("a", body=record(q=TEXT)), "cannot go with a GET"),
        ("get", operation("a", parameter("sid", "cookie", required=True)), "is a cookie"),
        ("get", operation("a", parameter("id", "path", style="matrix")), "matrix style"),
        ("get", operation("a", {"in": "query"}), "without a name"),
        ("get", operation("a", servers=[{"url": "https://files.example"}]), "another server"),
        ("trace", operation("a"), "TRACE"),
    ],
)
def test_an_unusable_operation_is_skipped_with_its_reason_and_the_rest_import(method, unusable, reason):
    paths = {"/good": {"get": operation("good")}, "/bad/{id}": {method: unusable}}
    found = imported(openapi(paths, {"Loop": {"anyOf": [ref("Loop")]}}))
    assert found.candidates[1].standing == "skipped"
    assert re.search(reason, found.candidates[1].reason)
    assert [row.name for row in Capability.objects.all()] == ["good"]


@pytest.mark.parametrize(
    ("fields", "given_url", "base_url"),
    [
        ({"host": "d.example", "basePath": "/v1", "schemes": ["http", "https"]}, "", "https://d.example/v1"),
        ({"host": "d.example", "basePath": "/v1"}, NOWHERE, NOWHERE),
        ({"basePath": "/v1/"}, NOWHERE, f"{NOWHERE}/v1"),
        ({"basePath": "/v1"}, f"{NOWHERE}/other", f"{NOWHERE}/other"),
        ({"basePath": "/v1"}, "", ""),
    ],
)
def test_the_base_url_comes_from_the_description_unless_given(fields, given_url, base_url):
    assert previewed(swagger({"/x": {"get": {}}}, **fields), base_url=given_url).base_url == base_url


def places_in(node, path=()):
    for step, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (*path, step)
        yield from places_in(child, (*path, step))


_FORM = operation("f", body=record(a=TEXTS, b=ref("Row")), media="multipart/form-data", responses={"200": {}})
_REQUEST = {
    "method": "POST",
    "url": {"host": ["{{h}}"], "path": ["a", ":b"], "query": [{"key": "q"}], "variable": [{"key": "b"}]},
    "header": [{"key": "Accept", "value": "a/b+json"}],
    "body": {"mode": "raw", "raw": '{"a": [1]}'},
    "auth": {"type": "apikey", "apikey": [{"key": "key", "value": "k"}]},
}
SOUND = [
    with_field(ref("Pet")) | {"servers": [{"url": "http://{h}", "variables": {"h": {"default": "a"}}}]},
    openapi({"/x/{id}": {"parameters": [parameter("id", "path"), parameter("q", schema=TEXTS)], "put": _FORM}}, PETS),
    swagger(
        {"/x": {"post": operation("a", {"name": "f", "in": "formData", **TEXTS}, parameter("b", "body"))}},
        consumes=["text/plain"],
        securityDefinitions={"k": {"type": "apiKey", "in": "header", "name": "K"}},
    ),
    {"info": {"name": "P"}, "variable": [{"key": "h", "value": "a"}], "item": [{"name": "R", "request": _REQUEST}]},
]
JUNK = [
    None,
    True,
    7,
    "",
    "x",
    "//[",
    [],
    [[]],
    [None, {}],
    {},
    {"a": []},
    {"$ref": "#"},
    {"$ref": "#/paths"},
    ref("Pet"),
]


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_description_is_refused_or_gives_only_drafts_that_save(data):
    damaged = node = copy.deepcopy(data.draw(st.sampled_from(SOUND)))
    *steps, last = data.draw(st.sampled_from(list(places_in(damaged))))
    for step in steps:
        node = node[step]
    node[last] = data.draw(st.sampled_from(JUNK))
    found = None
    with suppress(InvalidInput):
        found = previewed(damaged)
    if found:
        outcome = import_operations(cast.HOST, found, [one.key for one in found.importable], dry_run=True)
        assert len(outcome.changes) == 1 + len(found.importable)
