"""One schema that a client refuses costs the model all its tools, so each listed one must pass the strictest."""

import random
import subprocess
from decimal import Decimal

import pytest
import regex
from jsonschema import Draft202012Validator

from reach_base import exact_json
from reach_base.schemas import Schema, closed, compile_pattern
from reach_base.schemas.aliases import Aliases
from reach_base.schemas.check import schema_problems
from reach_base.schemas.parts import applying
from reach_base.schemas.patterns import portable_pattern
from reach_base.schemas.portable import plain_root, portable_parts
from registry.importers import read_file
from tests.support import flows
from tests.support.cast import configure, grant
from tests.support.descriptions import NOWHERE, published_description
from tests.support.gate_calls import import_all
from tests.support.http_service import Answer
from tests.support.mcp import NODE_FOLDER, Mcp, find_node
from tests.support.providers import input_schemas, plain_json_schema

DESCRIPTIONS = [
    *("adyen-legalentity.postman.json", "adyen-transfers-3.1.json", "airflow-3.1.yaml", "alertmanager-2.0.yaml"),
    *("axis-interop-rpc.wsdl", "bingads-customerbilling.wsdl", "go-admin-zh-2.0.json", "netbox-3.0.yaml"),
    *("petstore-3.0.yaml", "qdrant-3.0.json", "twilio-taskrouter-3.0.yaml"),
]
# At its defaults Ajv refuses unknown keywords and formats too. VS Code checks a schema against draft 7.
AJV = """
import Draft7 from "ajv";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";

const ajv = addFormats(new Ajv({ logger: false, code: { optimize: false } })), draft7 = new Draft7();
const refusals = {};
for (const [name, schema] of Object.entries(given)) {
  try {
    ajv.compile(schema);
    draft7.validateSchema(schema, true);
  } catch (error) {
    refusals[name] = error.message;
  }
}
console.log(JSON.stringify(refusals));
"""
MATCHES = "console.log(JSON.stringify(given.patterns.map(p => given.texts.map(t => new RegExp(p, 'u').test(t)))));"
TEXT, LONG = {"type": "string"}, 1917043659912705297
AWKWARD = {
    "list": {"type": ["array", "null"]},
    "pair": {"type": "array", "prefixItems": [TEXT, TEXT], "items": False},
    "state": {"enum": ["a", "b", "a", 1, Decimal("1.0"), True]},
    "code": {"enum": [LONG, LONG + 1]},
    "never": {"enum": []},
    "name": TEXT | {"pattern": r"^\p{L}+$", "format": "surname", "x-sensitive": True, "example": "Zoë"},
    "mail": TEXT | {"pattern": r"\A[\w-.]+\@\w+\Z"},
    "word": {"oneOf": [TEXT | {"pattern": "(?i)^a"}, TEXT | {"pattern": "(?i)^b"}], "not": {"pattern": "(?i)x"}},
    "filter[id]": {"type": "object", "properties": {"any": True, "none": False}, "then": TEXT},
}


def in_node(script, given):
    start = 'import { readFileSync } from "node:fs"; const given = JSON.parse(readFileSync(0, "utf8"));'
    command = [find_node(), "--input-type=module", "-e", start + script]
    done = subprocess.run(command, cwd=NODE_FOLDER, input=exact_json.dumps(given), capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return exact_json.loads(done.stdout)


def assert_every_client_takes(tools):
    inputs = input_schemas("mcp", tools.values())
    outputs = {f"result of {name}": tool["outputSchema"] for name, tool in tools.items() if "outputSchema" in tool}
    distinct = {exact_json.dumps(schema): (name, schema) for name, schema in (inputs | outputs).items()}
    assert in_node(AJV, dict(distinct.values())) == {}
    # Cursor hides a tool whose name reaches 60 characters together with its server's.
    assert max(map(len, tools)) <= 48


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_every_tool_of_a_published_description_is_listed_so_that_every_client_takes_it(gateway, support, name):
    found = import_all("api", read_file(published_description(name)), base_url=NOWHERE)
    configure(grants=[grant(resource="api/*")])

    tools = Mcp(gateway.url, support.key, path="/mcp?tools=all").tools()

    assert tools.keys() >= {candidate.name for candidate in found.importable}
    assert_every_client_takes(tools)


def test_an_awkward_schema_is_listed_in_a_form_that_allows_no_less_and_is_still_enforced(gateway, support, shop):
    forms = [{"required": ["name"]}, {"$ref": "#/$defs/by_number"}]
    by_number = {"required": ["number"], "properties": {"number": {"type": "integer"}}}
    schema = {"type": "object", "properties": AWKWARD, "oneOf": forms, "$defs": {"by_number": by_number}}
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    configure(capabilities=[flows.tool("odd", input_schema=schema, output_schema={"properties": AWKWARD})])
    shop.on("*", "*", Answer(json={}))
    mcp = Mcp(gateway.url, support.key)
    arguments = {"name": "Zoë", "pair": ["a", "b"], "mail": "a-b@c", "word": "Be", "filter_id": {"any": 1}}

    tools = mcp.tools()

    assert_every_client_takes(tools | Mcp(gateway.url, support.key, path="/mcp?tools=search").tools())
    assert (
        Mcp(gateway.url, support.key, path="/mcp?schemas=exact").tools()["odd"]["inputSchema"]["oneOf"][0] == forms[0]
    )
    listed = tools["odd"]["inputSchema"]
    assert listed["description"] == "Give exactly one of these sets: (name) or (number)."
    assert listed["additionalProperties"] is False and "$defs" not in listed
    assert listed["properties"]["state"]["enum"] == ["a", "b", 1, True]
    assert listed["properties"]["code"] == {"anyOf": [{"const": LONG}, {"const": LONG + 1}]}
    assert r"^\p{L}+$" in listed["properties"]["name"]["description"]
    assert Draft202012Validator(listed).is_valid(arguments)
    for refused in ({"name": "R2"}, {"number": 1}, {"word": "ax"}):
        assert Draft202012Validator(listed).is_valid(arguments | refused)
        assert mcp.call("odd", arguments | refused)["error"]["code"] == "invalid_params"
    assert shop.requests == [] and mcp.call("odd", arguments)["status"] == "success"


def test_a_respelt_pattern_means_in_javascript_what_it_means_here():
    chance, patterns = random.Random(3), {}
    pieces = [*"ab-_.^$|()[]{}*+?/: ", *(f"\\{each}" for each in (*"wd-_:.]\\bAZ1/@", "x41", "p{L}"))]
    pieces += ["[^", "(?:", "(?=", "(?<!", "(?P<n>", "(?i)", "{2}", "{,2}", "{1,}", "[a-c]", r"[\w-.]", "[[:alpha:]]"]
    texts = ["".join(chance.choices("aAb1-_.:[]{}/@ \\", k=chance.randrange(4))) for _ in range(40)]
    for _ in range(8000):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        try:
            compiled = compile_pattern(pattern)
        except regex.error:
            continue
        if (respelt := portable_pattern(pattern)) is not None:
            patterns[pattern] = respelt, [bool(compiled.search(text)) for text in texts]

    found = in_node(MATCHES, {"patterns": [respelt for respelt, _ in patterns.values()], "texts": texts})

    assert len(patterns) > 1000
    assert [pattern for pattern, there in zip(patterns, found, strict=True) if there != patterns[pattern][1]] == []


def random_schema(chance, depth):
    if not depth:
        return chance.choice([True, False, {}, TEXT, {"$ref": "#/$defs/node"}, *AWKWARD.values()])
    inner = [random_schema(chance, chance.randrange(depth)) for _ in range(3)]
    rules = {
        **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), inner[:2]),
        **{keyword: chance.choice(inner) for keyword in ("not", "if", "then", "else", "items", "contains")},
        **dict.fromkeys(("additionalProperties", "unevaluatedProperties", "unevaluatedItems"), inner[0]),
        "type": chance.choice(["array", "object", ["array", "string"]]),
        "required": ["a"],
        "maxContains": 1,
    }
    properties = {"properties": dict(zip("ab", inner[1:], strict=True))} if chance.random() < 0.5 else {}
    return properties | dict(chance.sample(list(rules.items()), chance.randint(1, 2)))


def test_a_random_schema_is_listed_so_that_it_passes_and_allows_whatever_the_gateway_does():
    chance, listed, allowed = random.Random(11), {}, 0
    values = [None, 1, "a", "Be", "x", [], ["a"], ["a", "b"], [1, "Be"], {}, {"a": "a"}, {"a": [], "b": "x"}]
    for number in range(150):
        real = random_schema(chance, 3) | {"type": "object", "$defs": {"node": {"items": {"$ref": "#"}}}}
        assert schema_problems(real) == []
        listed[f"t{number}"] = shown = portable_parts(plain_root(Aliases(real).schema()))
        plain_json_schema(shown)
        if any(part.keys() & {"additionalProperties", "unevaluatedProperties"} for part in applying(real, [real])):
            continue  # A field is listed as it is declared, though another form may take any.
        enforced, advertised = Schema(closed(real)), Schema(shown)
        for arguments in ({name: chance.choice(values) for name in chance.choice(["a", "b", "ab"])} for _ in range(20)):
            if not enforced.problems(arguments):
                allowed += 1
                assert advertised.problems(arguments) == [], (real, arguments)

    assert allowed > 100 and in_node(AJV, listed) == {}
