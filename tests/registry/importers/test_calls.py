"""Imported capabilities, unedited, through a real gateway."""

import base64
from decimal import Decimal
from importlib import import_module
from urllib.parse import unquote

import pytest
from django.apps import apps

from registry.models import Capability, CapabilityVersion, Proposal
from tests.support import cast
from tests.support.api import Api
from tests.support.descriptions import (
    INTEGER,
    TEXT,
    TEXTS,
    imported,
    openapi,
    operation,
    parameter,
    record,
    ref,
    swagger,
)
from tests.support.http_service import Answer

FILTER = record(zone=TEXT, size=INTEGER)
BYTES = b"\x00\xffPNG"
ENCODED = base64.b64encode(BYTES).decode()


@pytest.fixture
def agent_of(gateway, depot):
    """Imports a description as active capabilities, and gives an agent that may call them."""

    def register(description):
        found = imported(description, base_url=depot.url, activate=True)
        assert [candidate.reason for candidate in found.candidates if candidate.reason] == []
        cast.configure(agents=[{"name": "support"}], grants=[cast.grant(resource="depot/*")])
        return Api(gateway.url, cast.agent_key("support"))

    return register


@pytest.fixture
def sent(agent_of, depot):
    """The request that the service gets for a call of a description's operation named `act`."""

    def call(description, params):
        reply = agent_of(description).call("act", params)
        assert reply.outcome == (200, "success", None), reply
        return depot.requests[-1]

    return call


def posting(body, media="application/json", schemas=None):
    return openapi({"/bins": {"post": operation("act", body=body, media=media)}}, schemas)


def test_a_descriptions_defaults_are_left_to_the_service(sent):
    kind = parameter("type", schema=TEXT | {"default": "all"})
    update = operation("act", kind, body=record(size=INTEGER, zone=TEXT | {"default": "north"}))

    request = sent(openapi({"/bins/7": {"post": update}}), {"size": Decimal("2.0")})

    assert (request.query, request.body) == ({}, b'{"size":2}')


def test_a_tool_that_was_imported_before_defaults_were_sent_still_sends_none(agent_of):
    agent_of(posting(record(zone=TEXT | {"default": "north"})))
    cast.configure(capabilities=[{"name": "by_hand", "endpoint_config": {"service": "depot", "path": "/bins"}}])
    Capability.objects.update(send_defaults=True)
    CapabilityVersion.objects.update(document={})
    Proposal.objects.create(section="capabilities", name="act", document={}, status="pending")

    import_module("registry.migrations.0008_fill_new_fields").leave_imported_defaults_to_the_service(apps, None)

    assert dict(Capability.objects.values_list("name", "send_defaults")) == {"act": False, "by_hand": True}
    versions = dict(CapabilityVersion.objects.values_list("capability__name", "document"))
    assert versions == {"act": {"send_defaults": False}, "by_hand": {}}
    assert Proposal.objects.get().document == {"send_defaults": False}


def test_a_recursive_schema_validates_deep_values(agent_of, depot):
    schemas = {"Dept": record("name", name=TEXT, parent=ref("Dept")), "Unused": record(other=TEXT)}
    agent = agent_of(posting(ref("Dept"), schemas=schemas))
    good, bad = {"name": "top"}, {"name": 7}
    for _ in range(20):
        good, bad = {"name": "d", "parent": good}, {"name": "d", "parent": bad}

    assert agent.call("act", good)["status"] == "success"
    assert agent.call("act", bad).http == 422
    assert [request.json() for request in depot.requests] == [good]
    assert list(agent.get("/v1/tools")["tools"][0]["input_schema"]["$defs"]) == ["Dept"]


def test_one_name_in_several_places_makes_separate_arguments(sent):
    places = [parameter("code", place) for place in ("query", "header", "path")]
    description = openapi({"/bins/{code}": {"put": operation("act", *places, body=record(code=TEXT))}})
    request = sent(description, {"code": "A1", "query_code": "q", "header_code": "h", "body_code": "B2"})
    assert (request.target, request.headers["code"], request.json()) == ("/bins/A1?code=q", "h", {"code": "B2"})


def test_a_body_that_is_a_list_is_one_argument(sent):
    rows = [{"amount": Decimal("12345678901234567.10")}]
    assert sent(posting({"type": "array", "items": record(amount={"type": "number"})}), {"body": rows}).json() == rows


@pytest.mark.parametrize(
    ("declared", "params", "query"),
    [
        (parameter("zone", schema=TEXTS, explode=False), {"zone": ["n", "s"]}, "zone=n,s"),
        (parameter("zone", schema=TEXTS), {"zone": ["n", "s"]}, "zone=n&zone=s"),
        (parameter("zone", schema=TEXTS, style="pipeDelimited"), {"zone": ["n", "s"]}, "zone=n|s"),
        (parameter("f", schema=FILTER, style="deepObject"), {"f": {"zone": "n", "size": 2}}, "f[zone]=n&f[size]=2"),
        (parameter("f", schema=FILTER), {"zone": "n", "size": 2}, "zone=n&size=2"),
        (parameter("f", schema=FILTER, explode=False), {"f": {"zone": "n"}}, "f=zone,n"),
        (parameter("f", content={"application/json": {"schema": FILTER}}), {"f": {"size": 2}}, 'f={"size":2}'),
        (parameter("$skip", schema=INTEGER), {"$skip": 5}, "$skip=5"),
    ],
)
def test_a_query_is_spelled_as_described(sent, declared, params, query):
    assert unquote(sent(openapi({"/bins": {"get": operation("act", declared)}}), params).target) == f"/bins?{query}"


def test_swagger_lists_are_joined_unless_they_are_multi(sent):
    lists = [
        {"name": "ids", "in": "path", **TEXTS},
        {"name": "a", "in": "query", **TEXTS},
        {"name": "b", "in": "query", "collectionFormat": "multi", **TEXTS},
        {"name": "c", "in": "formData", "collectionFormat": "ssv", **TEXTS},
    ]
    params = {name: ["1", "2"] for name in ("ids", "a", "b", "c")}
    request = sent(swagger({"/bins/{ids}": {"post": operation("act", *lists)}}), params)
    assert (request.target, request.body) == ("/bins/1,2?a=1,2&b=1&b=2", b"c=1%202")


@pytest.mark.parametrize(
    ("media", "schema", "params", "body"),
    [
        ("application/merge-patch+json", FILTER, {"size": 1}, b'{"size":1}'),
        ("application/x-www-form-urlencoded", record(a=TEXTS, f=FILTER), {"a": ["x"], "f": {}}, b"a=x&f=%7B%7D"),
        ("text/csv", TEXT, {"body": "a,Zoë\n"}, "a,Zoë\n".encode()),
        ("application/xml", FILTER, {"body": "<bin/>"}, b"<bin/>"),
        ("image/png", {"type": "string", "format": "binary"}, {"body": ENCODED}, BYTES),
    ],
)
def test_a_body_is_sent_as_its_media_type(sent, media, schema, params, body):
    request = sent(posting(schema, media), params)
    assert (request.headers["Content-Type"], request.body) == (media, body)


def test_multipart_is_preferred_when_it_carries_a_file(sent):
    schema = {"schema": record(note=TEXT, scan={"type": "string", "format": "binary"})}
    body = {"content": {"application/json": schema, "multipart/form-data": schema}}
    params = {"note": "hi", "scan": {"data": ENCODED, "filename": "a.png"}}
    request = sent(openapi({"/bins": {"post": operation("act", requestBody=body)}}), params)
    assert b'name="scan"; filename="a.png"' in request.body
    assert BYTES in request.body


def test_json_is_sent_where_it_is_offered_and_no_file_is_given(agent_of, depot):
    schema = {"schema": record(note=TEXT | {"nullable": True}, scan={"type": "string", "format": "binary"})}
    body = {"content": {"application/json": schema, "multipart/form-data": schema}}
    agent = agent_of(openapi({"/bins": {"patch": operation("act", requestBody=body)}}))

    assert agent.call("act", {"note": None})["status"] == "success"
    assert "note: cannot be cleared" in agent.call("act", {"note": None, "scan": ENCODED})["error"]["message"]
    assert [request.json() for request in depot.requests] == [{"note": None}]


def test_an_object_is_a_merge_patch_where_one_schema_stands_for_every_kind_of_patch(sent):
    kinds = ("json-patch+json", "merge-patch+json", "strategic-merge-patch+json", "apply-patch+yaml")
    body = {"name": "body", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Patch"}}
    patch = operation("act", body, consumes=[f"application/{kind}" for kind in kinds])
    change = {"spec": {"replicas": 3}}

    request = sent(swagger({"/pods": {"patch": patch}}, definitions={"Patch": {"type": "object"}}), {"body": change})

    assert (request.headers["Content-Type"], request.json()) == ("application/merge-patch+json", change)


def test_a_json_patch_is_a_list_though_it_is_described_as_any_object(agent_of, depot):
    agent = agent_of(posting({"type": "object"}, "application/json-patch+json"))
    steps = [{"op": "replace", "path": "/size", "value": 3}]
    assert [agent.call("act", {"body": body}).http for body in (steps, {"size": 3})] == [200, 422]
    assert [request.json() for request in depot.requests] == [steps]


def test_a_json_type_keeps_its_parameters(sent):
    media = "application/json;odata=verbose"
    assert sent(posting(FILTER, media), {}).headers["Content-Type"] == media


def test_a_file_is_sent_as_its_own_type_if_that_is_offered(agent_of, depot):
    content = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in ("image/png", "image/jpeg")}
    agent = agent_of(openapi({"/scan": {"put": operation("act", requestBody={"content": content})}}))
    files = [ENCODED, *({"data": ENCODED, "content_type": kind} for kind in ("image/jpeg", "image/gif"))]

    assert [agent.call("act", {"body": file}).http for file in files] == [200, 200, 422]
    assert [request.headers["Content-Type"] for request in depot.requests] == ["image/png", "image/jpeg"]


def test_openapi_3_2_has_reads_with_a_body_and_methods_that_are_never_sent(store):
    item = {"query": operation("search", body=FILTER), "additionalOperations": {"COPY": operation("copy")}}
    copy, search = imported(openapi({"/bins": item}) | {"openapi": "3.2.0"}).candidates
    assert (search.key, search.entry["action"]) == ("QUERY /bins", "read")
    assert copy.reason == "it uses COPY, which is never sent"


def test_a_promised_html_reply_is_a_result_and_a_json_dialect_is_asked_for(agent_of, depot):
    def answering(name, media):
        return {"get": operation(name, responses={"200": {"content": {media: {}}}})}

    paths = {"/page": answering("page", "text/html"), "/v": answering("dialect", "application/vnd.api+json")}
    depot.on("GET", "/page", Answer(body="<p>Hi</p>", headers={"Content-Type": "text/html"}))
    agent = agent_of(openapi(paths))
    assert agent.call("page")["result"] == "<p>Hi</p>"
    agent.call("dialect")
    assert depot.requests[-1].headers["Accept"] == "application/vnd.api+json"


def test_a_postman_request_is_sent_with_the_callers_values(sent):
    raw = '{\n  // how many\n  "qty": {{qty}}, "link": "http://a//b", "tags": ["x"]\n}'
    request = {"method": "PUT", "url": "{{base}}/bins/:code?notify=yes", "body": {"mode": "raw", "raw": raw}}
    params = {"code": "A 1", "notify": False, "qty": 3, "tags": ["y"]}
    got = sent({"info": {"name": "Depot"}, "item": [{"name": "Act", "request": request}]}, params)
    assert (got.method, got.target, got.json()) == ("PUT", "/bins/A%201?notify=false", {"qty": 3, "tags": ["y"]})
