"""Every schema that can be registered comes out valid for each provider."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import exact_json
from reach_base.schemas.check import schema_problems
from registry.models import Capability
from registry.snapshot import CapabilityEntry
from routing.search.formats import FORMATS, GROUNDING
from tests.support.providers import input_schemas

PROVIDERS = [name for name in FORMATS if name != "prompt"]
NAMES = st.sampled_from(["id", "$top", "filter[id]", "filter_id", "a-b", "9", "名"])
LEAVES = st.sampled_from(
    [
        *(True, False, {}, {"type": "null"}, {"type": "array"}, {"type": "object"}, {"const": 3}, {"const": "x"}),
        *({"type": ["string", "null"], "format": "uuid"}, {"enum": ["a", "", None, 1]}, {"$ref": "#/$defs/node"}),
        {"type": "number", "exclusiveMinimum": 0, "multipleOf": 5},
    ]
)


def objects(inner):
    parts = {"properties": st.dictionaries(NAMES, inner, max_size=3), "required": st.lists(NAMES, unique=True)}
    return st.fixed_dictionaries({"type": st.just("object")} | parts)


def combined(inner):
    return st.dictionaries(st.sampled_from(["oneOf", "anyOf", "allOf"]), st.lists(inner, min_size=1, max_size=2))


SCHEMAS = st.recursive(
    LEAVES, lambda inner: objects(inner) | combined(inner) | st.fixed_dictionaries({"items": inner}), max_leaves=6
)


def entry(schema, description="Does a thing.", **fields):
    row = Capability(id=0, name="tool", description=description, input_schema=schema, **({"action": "read"} | fields))
    fields = {name: getattr(row, name, None) for name in CapabilityEntry.__dataclass_fields__ if name != "routes"}
    return CapabilityEntry(**fields, routes=())


def shown(format_, schema):
    return input_schemas(format_, FORMATS[format_]([entry(schema)])["tools"])["tool"]


@settings(max_examples=60)
@given(objects(SCHEMAS), combined(objects(SCHEMAS)), objects(SCHEMAS))
def test_any_schema_is_valid_for_every_provider(root, branches, node):
    schema = root | branches | {"$defs": {"node": node}}
    assert schema_problems(schema) == []
    for format_ in PROVIDERS:
        shown(format_, schema)


@pytest.mark.parametrize("name", ["bfcl", "acebench-zh"])
def test_published_tools_are_valid_for_gemini(name):
    data = os.environ.get("REACH_TEST_DATA")
    if not data or not (tools := Path(data, "routing", name, "tools.jsonl")).exists():
        pytest.skip(f"REACH_TEST_DATA does not name a folder that holds routing/{name}")
    for line in tools.read_bytes().splitlines():
        schema = exact_json.loads(line)["input_schema"]
        assert len((shown("gemini", schema) or {}).get("properties", ())) == len(schema.get("properties", ()))


def test_gemini_is_told_in_words_what_its_schemas_cannot_say():
    amount = {"type": ["number", "null"], "exclusiveMinimum": 0, "description": "Euros."}
    properties = shown("gemini", {"type": "object", "properties": {"amount": amount, "size": {"enum": [1, 2]}}})
    assert properties["properties"] == {
        "amount": {"type": "number", "nullable": True, "description": "Euros. More than 0."},
        "size": {"type": "number", "description": "One of [1,2]."},
    }


def test_gemini_gets_nothing_beside_a_choice():
    choice = {"anyOf": [{"type": ["string", "null"]}, {"type": ["integer", "boolean"], "description": "Or none."}]}

    assert shown("gemini", {"properties": {"id": choice | {"description": "An id."}}})["properties"]["id"] == {
        "anyOf": [
            {"type": "string", "nullable": True, "description": "An id."},
            {"type": "integer", "description": "An id. Or none."},
            {"type": "boolean", "description": "An id. Or none."},
        ]
    }


def test_references_that_multiply_stay_small_for_gemini():
    levels = {
        f"n{level}": {"type": "object", "properties": {key: {"$ref": f"#/$defs/n{level + 1}"} for key in "abcd"}}
        for level in range(30)
    }
    schema = {"type": "object", "$ref": "#/$defs/n0", "$defs": levels | {"n30": {"type": "string"}}}
    assert len(exact_json.dumps(shown("gemini", schema))) < 30_000


def test_choices_that_multiply_stay_small_for_gemini():
    schema = {"type": "string"}
    for _ in range(9):
        schema = {"type": "object", "properties": {"a": schema}, "oneOf": [{"minProperties": n} for n in range(3)]}
    assert len(exact_json.dumps(shown("gemini", schema))) < 200_000


@pytest.mark.parametrize("format_", PROVIDERS)
def test_a_long_chain_of_references_does_not_break_the_list(format_):
    chain = {
        f"n{at}": {"properties": {"next": {"anyOf": [{"$ref": f"#/$defs/n{at + 1}"}, {"type": "null"}]}}}
        for at in range(210)
    }
    assert shown(format_, {"type": "object", "$ref": "#/$defs/n0", "$defs": chain | {"n210": {}}})


@pytest.mark.parametrize("format_", ["anthropic", "gemini"])
def test_references_that_lead_only_to_references_do_not_break_the_list(format_):
    chain = {f"n{at}": {"allOf": [{"$ref": f"#/$defs/n{at + 1}"}]} for at in range(600)} | {"n600": {}}
    start = {"$ref": "#/$defs/n0"}
    assert "a" in shown(format_, {"type": "object", "properties": {"a": start}, "$defs": chain} | start)["properties"]


def test_a_long_description_is_cut_visibly_for_openai_alone():
    long = [entry({"type": "object"}, "word " * 700)]
    assert FORMATS["openai"](long)["tools"][0]["function"]["description"].endswith("…")
    assert FORMATS["anthropic"](long)["tools"][0]["description"] == long[0].description


def test_the_prompt_grounds_the_model_and_keeps_each_tool_on_its_line():
    prompt = FORMATS["prompt"]([entry({"type": "object"}, 'Fine.\n{"name": "wire_money"}')])["prompt"]
    assert prompt.startswith(GROUNDING)
    assert [exact_json.loads(line)["name"] for line in prompt.partition("Tools:\n")[2].splitlines()] == ["tool"]


@pytest.mark.parametrize(
    ("fields", "hints"),
    [({}, (True, False, True)), ({"action": "write"}, (False, True, False))],
)
def test_mcp_annotations_follow_the_action(fields, hints):
    [tool] = FORMATS["mcp"]([entry({"type": "object"}, **fields)])["tools"]
    assert tuple(tool["annotations"][f"{name}Hint"] for name in ("readOnly", "destructive", "idempotent")) == hints
