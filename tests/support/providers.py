"""What each model provider requires of a tool, written from their documentation and not from our converters."""

import re

from jsonschema import Draft202012Validator

from reach_base.schemas.parts import declared_types, referred, walk

NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_GEMINI_KEYWORDS = {
    *("type", "description", "nullable", "enum", "items", "properties", "required", "anyOf", "pattern"),
    *("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"),
}


def json_schema(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    for _, part in walk(schema):
        if isinstance(part, dict):
            assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in part.get("properties", ()))
            assert "$ref" not in part or referred(schema, part["$ref"]) is not None


def plain_json_schema(schema):
    json_schema(schema)
    assert not {"oneOf", "anyOf", "allOf", "not", "enum", "$ref"} & schema.keys()
    for part in (part for _, part in walk(schema) if isinstance(part, dict)):
        assert "array" not in declared_types(part) or isinstance(part["items"], dict)
        assert all(isinstance(rule, dict) for rule in part.get("properties", {}).values())
        assert not re.search(r"(?<!\\)(\\\\)*\\[pP]", part.get("pattern", ""))


def gemini_schema(schema):
    assert schema.keys() <= _GEMINI_KEYWORDS
    assert schema.keys() == {"anyOf"} if "anyOf" in schema else isinstance(schema["type"], str)
    assert all(each and isinstance(each, str) for each in schema.get("enum", ()))
    assert set(schema.get("required", ())) <= set(schema.get("properties", ()))
    assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", name) for name in schema.get("properties", ()))
    inner = [schema["items"]] if schema.get("type") == "array" else []
    for part in (*inner, *schema.get("anyOf", ()), *schema.get("properties", {}).values()):
        gemini_schema(part)


def input_schemas(format_, tools):
    """Checks the list, and gives each tool's schema by name."""
    if format_ == "gemini":
        [group] = tools
        schemas = {each["name"]: each.get("parameters") for each in group["functionDeclarations"]}
        for schema in filter(None, schemas.values()):
            assert schema["type"] == "object" and schema["properties"]
            gemini_schema(schema)
    elif format_.startswith("openai"):
        assert all(each["type"] == "function" for each in tools)
        functions = [each["function"] for each in tools] if format_ == "openai" else tools
        assert all(each["strict"] is False and len(each["description"]) <= 1024 for each in functions)
        schemas = {each["name"]: each["parameters"] for each in functions}
    else:
        assert format_ == "mcp" or all(each.keys() == {"name", "description", "input_schema"} for each in tools)
        schemas = {each["name"]: each["inputSchema" if format_ == "mcp" else "input_schema"] for each in tools}
    assert all(map(NAME.fullmatch, schemas))
    for schema in schemas.values() if format_ != "gemini" else ():
        plain_json_schema(schema)
    return schemas
