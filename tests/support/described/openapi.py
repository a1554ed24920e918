"""Judges requests by an OpenAPI or Swagger description, as the specification says to read it."""

import base64
import json
import re
from decimal import Decimal
from email import policy
from email.parser import BytesParser
from fnmatch import fnmatchcase
from urllib.parse import unquote, unquote_plus

import jsonschema_rs
import yaml

from tests.support.http_service import Answer

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "query")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
NULL = {"type": "null"}
DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}
# The specification has a parameter of these names ignored.
NOT_PARAMETERS = ("accept", "content-type", "authorization")
SENT_ALWAYS = {
    *("host", "accept", "accept-encoding", "user-agent", "connection", "content-length", "content-type"),
    *("traceparent", "x-trace-id"),
}
# The gateway refuses what would lead to another path, or end a header.
IN_A_PATH = {"not": {"type": "string", "pattern": r"^(\.{1,2}(;|$)|;)"}}
IN_A_HEADER = {"pattern": r"^[!-+.-~]([ -+.-~]*[!-+.-~])?$"}
NO_DELIMITER = {"pattern": r"^[^ |\t,]+$"}


class Loader(yaml.CSafeLoader):
    """Leaves dates as text, as JSON has them."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_scalar)


def spelled(value):
    return value if isinstance(value, str) else json.dumps(value) if isinstance(value, bool) else Decimal(value)


def assert_spelled(texts, values):
    """A number may be spelled in any way that keeps its value."""
    assert len(texts) == len(values), (texts, values)
    for text, value in zip(texts, values, strict=True):
        if isinstance(value, dict | list):
            assert json.loads(text, parse_float=Decimal) == value
        else:
            assert (Decimal(text) if isinstance(spelled(value), Decimal) else text) == spelled(value), (text, value)


def listed(value):
    return value if isinstance(value, list) else [value]


def raw_fields(text):
    """Each name with its values, whose escapes are kept, so that an escaped comma can be told from a plain one."""
    fields = {}
    for name, _, value in (pair.partition("=") for pair in text.split("&") if pair):
        fields.setdefault(unquote_plus(name), []).append(value)
    return fields


def path_values(template, path):
    pattern = "([^/]+)".join(map(re.escape, re.split(r"\{[^}]+\}", template)))
    found = re.fullmatch(pattern, path)
    assert found, (template, path)
    return dict(zip(re.findall(r"\{([^}]+)\}", template), found.groups(), strict=True))


def parts_of(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = {}
    message = BytesParser(policy=policy.HTTP).parsebytes(head + request.body)
    for part in message.iter_parts():
        parts.setdefault(part.get_param("name", header="content-disposition"), []).append(part)
    return parts


def as_json_schema(node, follow):
    """Restate a description's schemas for a request: `nullable` allows null, and what is read-only is not required."""
    if not isinstance(node, dict):
        return [as_json_schema(each, follow) for each in node] if isinstance(node, list) else node
    schema = {name: as_json_schema(part, follow) for name, part in node.items() if name not in ("example", "examples")}
    if node.get("type") == "file":
        schema["type"] = "string"
    if not isinstance(node.get("required", []), list | dict):
        del schema["required"]
    elif isinstance(node.get("required"), list) and "properties" in node:
        fields = node["properties"]
        schema["required"] = [name for name in node["required"] if not follow(fields.get(name, {})).get("readOnly")]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and schema.pop(exclusive):
            schema[exclusive] = schema.pop(bound)
    if isinstance(node.get("discriminator"), dict) and "oneOf" in node:
        schema["anyOf"] = schema.pop("oneOf")
    for name in schema.keys() & {"anyOf", "oneOf"}:
        # Among alternatives, this is how OpenAPI 3.0 spells null.
        schema[name] = [NULL if each == {"anyOf": [{"nullable": True}, NULL]} else each for each in schema[name]]
    return {"anyOf": [schema, NULL]} if node.get("nullable") is True else schema


class OpenApi:
    def __init__(self, data):
        self.document = json.loads(data) if data.lstrip().startswith(b"{") else yaml.load(data, Loader)
        self.operations = {
            f"{method.upper()} {path}": (item, item[method])
            for path, item in self.document["paths"].items()
            for method in METHODS
            if method in item
        }
        named = {name: self.document[name] for name in ("components", "definitions") if name in self.document}
        self._registry = jsonschema_rs.Registry([("urn:api", as_json_schema(named, self.follow))])

    def follow(self, node):
        while "$ref" in node:
            steps, node = node["$ref"].partition("#/")[2].split("/"), self.document
            for step in steps:
                node = node[step]
        return node

    def shapes(self, key):
        """What sets an operation apart: its method with each kind of parameter and body."""
        method, body = key.split()[0], self._body(key)
        shapes = {method} | {
            (each["in"], self._outline(each.get("schema", each)), *map(each.get, ("style", "explode", "required")))
            for each in self._parameters(key)
        }
        if body:
            schema = self.follow(next(map(self.follow, body["content"].values())).get("schema", {}))
            shapes.add((method, *body["content"], self._outline(schema), body.get("required")))
            shapes |= {(*body["content"], self._outline(each)) for each in schema.get("properties", {}).values()}
        return shapes

    def _outline(self, schema, depth=2):
        schema = self.follow(schema)
        parts = [part for name in ("anyOf", "oneOf", "allOf") for part in schema.get(name, ())]
        parts += [schema["items"]] if "items" in schema else []
        inner = frozenset(self._outline(part, depth - 1) for part in parts if depth)
        return str(schema.get("type")), schema.get("format") == "binary", schema.get("nullable"), inner

    def reduced(self, keys):
        """The description with these operations alone."""
        paths = {}
        for method, path in map(str.split, keys):
            item = self.document["paths"][path]
            paths.setdefault(path, {name: item[name] for name in item.keys() - METHODS})
            paths[path][method.lower()] = item[method.lower()]
        return json.dumps(self.document | {"paths": paths}).encode()

    def answer(self, request):
        return Answer(json={})

    def narrowed(self, key):
        rules = {}
        for each in self._parameters(key):
            joined = each.get("style", each.get("collectionFormat")) in DELIMITERS
            rule = {"path": IN_A_PATH, "header": IN_A_HEADER}.get(each["in"], NO_DELIMITER if joined else None)
            rules |= {each["name"]: rule | {"items": rule}} if rule else {}
        return rules

    def can_carry(self, key, arguments):
        """Multipart has no null and no empty list, so a PATCH cannot clear a field and send a file at once."""
        media = (self._body(key) or {"content": {}})["content"].get(MULTIPART, {})
        fields = self.follow(media.get("schema", {})).get("properties", {})
        has_file = any(fields.get(name, {}).get("format") == "binary" for name in arguments)
        return not (key.startswith("PATCH") and has_file and any(each in (None, []) for each in arguments.values()))

    def _parameters(self, key):
        declared = (each for owner in self.operations[key] for each in map(self.follow, owner.get("parameters", ())))
        return list({(each["in"], each["name"]): each for each in declared}.values())

    def _body(self, key):
        operation = self.operations[key][1]
        if "swagger" not in self.document:
            return self.follow(operation.get("requestBody", {}))
        types = operation.get("consumes") or self.document.get("consumes") or ["application/json"]
        if fields := {each["name"]: each for each in self._parameters(key) if each["in"] == "formData"}:
            required = [name for name, each in fields.items() if each.get("required")]
            media = {"schema": {"properties": fields, "required": required}, "encoding": fields}
            return {"content": dict.fromkeys([*types, MULTIPART], media), "required": bool(required)}
        body = next((each for each in self._parameters(key) if each["in"] == "body"), None)
        return body and body | {"content": dict.fromkeys(types, body)}

    def _validate(self, schema, value):
        text = re.sub(r'"\$ref": "[^"#]*#', '"$ref": "urn:api#', json.dumps(as_json_schema(schema, self.follow)))
        validator = jsonschema_rs.Draft202012Validator(json.loads(text), registry=self._registry)
        validator.validate(value)

    def check(self, key, arguments, request, base_path):
        """Assert that the request holds these arguments and nothing else, where and how the description says."""
        method, template = key.split()
        assert request.method == method
        left, query = dict(arguments), raw_fields(request.target.partition("?")[2])
        in_path = path_values(base_path + template, request.path)
        headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in SENT_ALWAYS}
        taken = set()
        for parameter in sorted(self._parameters(key), key=lambda each: each["in"] != "path"):
            name, place = parameter["name"], parameter["in"]
            if place in ("body", "formData") or (place == "header" and name.lower() in NOT_PARAMETERS):
                continue
            if place == "path" and name not in in_path:
                continue
            if place == "querystring":
                media = self.follow(parameter["content"][FORM])
                fields = self.follow(media["schema"])["properties"]
                self._check_form(media, {name: left.pop(name) for name in fields if name in left}, query)
                continue
            schema = parameter.get("schema", parameter)
            value = self._take(left, f"{place}_{name}" if name in taken else name, parameter, schema)
            taken.add(name)
            if value is None:
                assert not parameter.get("required") or name.lower() == "idempotency-key", f"{name} is missing"
            elif place == "query":
                assert self._check_field(name, parameter, value, query) or not parameter.get("required")
            else:
                raw = in_path.pop(name) if place == "path" else headers.pop(name.lower())
                texts = raw.split(",") if isinstance(value, list) else [raw]
                assert_spelled(list(map(unquote, texts)) if place == "path" else texts, listed(value))
        for name, raw in in_path.items():
            assert_spelled([unquote(raw)], [left.pop(name)])
            taken.add(name)
        assert (query, headers) == ({}, {})
        self._check_body(self._body(key), left, taken, request)

    def _take(self, left, name, parameter, schema):
        """Take a parameter's value from the arguments. An exploded object's fields are arguments of their own."""
        if "content" in parameter:
            schema = next(iter(parameter["content"].values()))["schema"]
        fields = self.follow(schema).get("properties", {})
        value = left.pop(name) if name in left else {each: left.pop(each) for each in fields if each in left} or None
        if value is not None:
            self._validate(schema, value)
        return value

    def _check_field(self, name, rule, value, fields):
        """Check one value of a query or form, taking its fields away. Returns whether it had any."""
        swagger = "swagger" in self.document
        style = rule.get("collectionFormat", "csv") if swagger else rule.get("style", "form")
        explode = rule.get("explode", style in ("form", "multi"))
        if "content" in rule or rule.get("contentType") == "application/json":
            assert [json.loads(unquote_plus(raw), parse_float=Decimal) for raw in fields.pop(name)] == [value]
            return True
        if isinstance(value, dict) and (
            style == "deepObject" or (explode and rule.keys() & {"in", "style", "explode"})
        ):
            names = {key: f"{name}[{key}]" if style == "deepObject" else key for key in value if value[key] is not None}
            return sum(self._check_field(names[key], {}, value[key], fields) for key in names) > 0
        raws = fields.pop(name, [])
        if explode or not isinstance(value, list | dict):
            assert_spelled(list(map(unquote_plus, raws)), listed(value))
            return bool(raws)
        (raw,) = raws
        texts = unquote_plus(raw).split(DELIMITERS[style]) if style in DELIMITERS else map(unquote_plus, raw.split(","))
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        assert_spelled(list(texts) if items else [], items)
        return True

    def _check_body(self, body, left, taken, request):
        sent_as = request.headers.get("Content-Type", "").partition(";")[0]
        if not body or not sent_as:
            assert (request.body, sent_as, left) == (b"", "", {}), "a body was not described, or not sent"
            assert not (body and body.get("required")), "a required body is missing"
            return
        offered = [name for name in body["content"] if fnmatchcase(sent_as, name.partition(";")[0])]
        assert offered, f"{sent_as} is not offered"
        media = self.follow(body["content"][offered[0]])
        fields = {name[5:] if name[5:] in taken and name[:5] == "body_" else name: left[name] for name in left}
        if sent_as.endswith("json"):
            value = json.loads(request.body, parse_float=Decimal)
            assert value == fields or left == {"body": value}
            assert isinstance(value, list) or sent_as != "application/json-patch+json", "a JSON Patch is a list"
            self._validate(media.get("schema", {}), value)
        elif sent_as == FORM:
            self._check_form(media, fields, wire := raw_fields(request.body.decode()))
            assert wire == {}
        elif sent_as == MULTIPART:
            self._check_multipart(media, fields, parts_of(request))
        elif self.follow(media.get("schema", {})).get("format") == "binary":
            assert request.body == base64.b64decode(left["body"])
        else:
            assert request.body.decode(request.headers.get_content_charset("utf-8")) == left["body"]

    def _check_form(self, media, fields, wire):
        self._validate(media["schema"], fields)
        required = self.follow(media["schema"]).get("required", ())
        for name, value in fields.items():
            rule = media.get("encoding", {}).get(name, {})
            assert self._check_field(name, rule, value, wire) or name not in required

    def _check_multipart(self, media, fields, parts):
        self._validate(media["schema"], fields)
        for name, value in fields.items():
            sent = parts.pop(name, [])
            contents = [part.get_payload(decode=True) for part in sent]
            if any(part.get_filename() for part in sent):
                assert contents == list(map(base64.b64decode, listed(value)))
            elif value is not None:
                assert_spelled([content.decode() for content in contents], listed(value))
                types = [
                    "application/json" if isinstance(item, dict | list) else "text/plain" for item in listed(value)
                ]
                assert [part.get_content_type() for part in sent] == types
        assert parts == {}
