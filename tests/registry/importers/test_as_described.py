"""Arguments that fit an imported tool's listed schema reach the service as its description says.

By default a sample of operations covers each shape. REACH_TEST_EXAMPLES=3 sends more arguments to every operation,
and REACH_TEST_SEED=N other ones.
"""

import os
import random
import traceback
from urllib.parse import urlsplit

import pytest

from reach_base import exact_json
from reach_base.schemas.aliases import Aliases
from registry.importers import import_operations
from tests.support import cast
from tests.support.described.arguments import arguments_for
from tests.support.described.openapi import FORM, MULTIPART, OpenApi
from tests.support.described.postman import Postman
from tests.support.described.wsdl import Wsdl
from tests.support.descriptions import (
    INTEGER,
    TEXT,
    TEXTS,
    openapi,
    operation,
    parameter,
    previewed,
    published_description,
    record,
)
from tests.support.mcp import Mcp

EXAMPLES, SEED = int(os.environ.get("REACH_TEST_EXAMPLES", 0)), int(os.environ.get("REACH_TEST_SEED", 0))
PUBLISHED = {
    "adyen-legalentity.postman.json": Postman,
    "adyen-transfers-3.1.json": OpenApi,
    "airflow-3.1.yaml": OpenApi,
    "alertmanager-2.0.yaml": OpenApi,
    "axis-interop-rpc.wsdl": Wsdl,
    "bingads-customerbilling.wsdl": Wsdl,
    "go-admin-zh-2.0.json": OpenApi,
    "netbox-3.0.yaml": OpenApi,
    "petstore-3.0.yaml": OpenApi,
    "qdrant-3.0.json": OpenApi,
    "twilio-taskrouter-3.0.yaml": OpenApi,
}


def sample(judge):
    """Choose few operations that together have every shape."""
    shapes = {key: judge.shapes(key) for key in judge.operations}
    keys, missing = random.Random(SEED).sample(list(shapes), len(shapes)), set().union(*shapes.values())
    while missing:
        yield (best := max(keys, key=lambda key: len(shapes[key] & missing)))
        missing -= shapes[best]


@pytest.fixture
def faults_of(gateway, depot):
    """Imports these operations, calls each over MCP with generated arguments, and lists what the judge objects to."""

    def find(judge, keys, data, name, count):
        found = previewed(data, base_url=depot.url, name=name)
        assert {each.key: each.reason for each in found.candidates if each.reason} == {}
        tools = {each.key: each for each in found.importable}
        for key in keys:
            tools[key].entry.update(requires_approval=False, repeat_window_sec=0)
        import_operations(cast.HOST, found, keys, activate=True)
        cast.configure(agents=[{"name": "support"}], grants=[cast.grant(resource="depot/*")])
        agent = Mcp(gateway.url, cast.agent_key("support"), path="/mcp?tools=all")
        listed, base_path, faults, calls = agent.tools(), urlsplit(found.base_url).path.rstrip("/"), {}, 0
        depot.on("*", "*", judge.answer)
        for key in keys:
            tool, aliases = tools[key].name, Aliases(tools[key].entry["input_schema"])
            narrowed = {aliases.by_name.get(param, param): rule for param, rule in judge.narrowed(key).items()}
            generated = arguments_for(listed[tool]["inputSchema"], narrowed, count, f"{SEED} {key}")
            generated = [arguments for arguments in generated if judge.can_carry(key, aliases.restore(arguments))]
            assert generated, key
            for arguments in generated:
                depot.requests.clear()
                reply, calls = agent.send("tools/call", name=tool, arguments=arguments), calls + 1
                try:
                    if len(depot.requests) != 1:
                        raise AssertionError(reply.get("error") or reply["result"]["content"])
                    judge.check(key, aliases.restore(arguments), depot.requests[0], base_path)
                except Exception as error:
                    line = traceback.extract_tb(error.__traceback__)[-1].line
                    faults.setdefault(key, f"{key}: {line}: {error!r:.600}, given {arguments!r:.600}")
        print(f"{name}: {calls} calls of {len(keys)} operations")
        return list(faults.values())

    return find


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_description_is_followed(faults_of, name):
    data = published_description(name).read_bytes()
    judge = PUBLISHED[name](data)
    if not EXAMPLES:
        keys = list(sample(judge))
        faults = faults_of(judge, keys, judge.reduced(keys), name.replace(".yaml", ".json"), 1)
    else:
        faults = faults_of(judge, list(judge.operations), data, name, EXAMPLES)
    assert not faults, "\n".join(faults)


FILTER = record(zone=TEXT, size=INTEGER)
FILE = {"type": "string", "format": "binary"}
PATCHES = [f"application/{kind}" for kind in ("apply-patch+yaml", "json-patch+json", "merge-patch+json")]


def list_of(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def taking(name, *media_types, schema, required=True, **media):
    content = {each: {"schema": schema, **media} for each in media_types}
    return operation(name, requestBody={"required": required, "content": content})


def awkward_shapes():
    """What the published descriptions lack."""
    maybe = TEXT | {"nullable": True}
    fields = record("ids", ids=list_of(INTEGER), note=maybe, rows=list_of(FILTER), one=FILTER, anything={})
    styles = {"a": {"explode": False}, "b": {"style": "deepObject"}, "c": {"contentType": "application/json"}}
    queries = [
        parameter("id", "path", list_of(maybe), required=True),
        parameter("X-Zones", "header", list_of(TEXT), required=True),
        parameter("X-Any", "header", {}),
        parameter("untyped", schema={}, required=True),
        parameter("maybe", schema=maybe, required=True),
        parameter("choices", schema=list_of(maybe | {"enum": ["a", None]})),
        parameter("either", schema={"oneOf": [INTEGER, record(code=TEXT)]}),
        parameter("rows", schema=list_of(FILTER)),
        parameter("piped", schema=TEXTS, style="pipeDelimited"),
        parameter("pairs", schema=record(size=INTEGER, inner=FILTER), explode=False),
        parameter("deep", schema=FILTER | {"additionalProperties": False}, style="deepObject"),
        parameter("spread", schema=record(aisle=TEXT, shelves=list_of(INTEGER))),
        parameter("json", content={"application/json": {"schema": FILTER}}),
    ]
    closed = FILTER | {"additionalProperties": False, "minProperties": 1}
    paths = {
        "/queries/{id}": {method: operation(method, *queries) for method in ("get", "delete")},
        "/patch": {"patch": taking("merge", *PATCHES, schema={"type": "object"})},
        "/patch/list": {"patch": taking("steps", *PATCHES, schema=list_of(record("op", op=TEXT)))},
        "/form": {"post": taking("form", FORM, schema=fields), "put": taking("parts", MULTIPART, schema=fields)},
        "/form/styled": {"post": taking("styled", FORM, schema=record(a=TEXTS, b=closed, c=TEXTS), encoding=styles)},
        "/form/unlisted": {"post": taking("unlisted", FORM, "text/csv", schema=TEXT)},
        "/either": {"patch": taking("either", "application/json", MULTIPART, schema=record(scan=FILE, note=maybe))},
        "/parts": {"post": taking("no_parts", MULTIPART, schema=record(scan=FILE))},
        "/text": {"put": taking("text", "text/*", schema=TEXT)},
        "/text/latin": {"put": taking("latin", "text/plain; charset=iso-8859-1", schema=TEXT, required=False)},
        "/picture": {"put": taking("picture", "image/png", "image/jpeg", schema=FILE)},
        "/nothing": {"post": operation("nothing"), "delete": taking("remove", "application/json", schema=FILTER)},
    }
    return openapi(paths)


def new_in_3_2():
    whole_query = {"name": "all", "in": "querystring", "content": {FORM: {"schema": record("q", q=TEXT, ids=TEXTS)}}}
    search = {"content": {"application/json": {"$ref": "#/components/mediaTypes/Search"}}}
    paths = {
        "/bins": {
            "query": operation("search", requestBody=search),
            "get": operation("find", whole_query | {"required": True}),
        },
        "/lines": {"post": operation("lines", requestBody={"content": {"application/jsonl": {"itemSchema": FILTER}}})},
    }
    media = {"Search": {"schema": {"$ref": "depot.json#/components/schemas/Filter"}}}
    fields = {"openapi": "3.2.0", "$self": "https://depot.example/api/depot.json"}
    return openapi(paths, {"Filter": FILTER}, components={"mediaTypes": media}) | fields


@pytest.mark.parametrize("describe", [awkward_shapes, new_in_3_2])
def test_rarer_shapes_are_followed(faults_of, describe):
    judge = OpenApi(data := exact_json.dumps(describe()))
    faults = faults_of(judge, list(judge.operations), data, "api.json", 4 * (EXAMPLES or 1))
    assert not faults, "\n".join(faults)
