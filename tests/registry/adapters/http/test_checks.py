import re
from pathlib import Path

import pytest
import yaml

from reach_base.schemas import Schema
from registry.adapters import adapter_class
from registry.adapters.base import Login
from registry.adapters.http import HttpAdapter

INPUT = {"type": "object", "required": ["code"], "properties": {"code": {}, "note": {}}}
MANUAL = Path(__file__).parents[4] / "docs/adapters/http.md"


def mapped(method="POST", **rule):
    return {"method": method, "params": {"note": {"in": rule.pop("to"), **rule}}}


@pytest.mark.parametrize(
    ("config", "field", "cause"),
    [
        ({"base_url": "crm.example"}, "base_url", "http:// or https://"),
        ({"base_url": "http://169.254.169.254/"}, "base_url", "link-local"),
        ({"base_url": "https://crm/?key=1"}, "base_url", "must not contain ?"),
        ({"base_url": "https://crm/#a"}, "base_url", "must not contain ?"),
        ({"base_url": "https://crm/{tenant}"}, "base_url", "placeholders"),
        ({"base_url": "https://a:b@crm/"}, "base_url", "password"),
        ({"proxy": "http://a:b@proxy:3128"}, "proxy", "password"),
        ({"proxy": "https://proxy:3128"}, "proxy", "http://host:port"),
        ({"proxy": "http://[fe80::1]:3128"}, "proxy", "link-local"),
        ({"ca_cert": "/etc/ssl/ca.pem"}, "ca_cert", "PEM"),
        ({"ca_cert": "证书"}, "ca_cert", "PEM"),
        ({"ca_cert": "-----BEGIN PRIVATE KEY-----"}, "ca_cert", "private key"),
        *(
            ({"headers": {name: "x"}}, f"headers.{name}", "put it in a credential")
            for name in ("Authorization", "X-API-Key", "X-Auth-Token", "Cookie")
        ),
        ({"headers": {"Host": "other"}}, "headers.Host", "manages itself"),
        ({"headers": {"X Y": "1"}}, "headers.X Y", "not a valid header name"),
        ({"headers": {"X-A": "1\r\nX-B: 2"}}, "headers.X-A", "line breaks"),
        ({"headers": {"X-A": 1, "x-a": 2}}, "headers.x-a", "twice"),
    ],
)
def test_a_bad_service_is_refused_with_field_and_cause(config, field, cause):
    [problem] = HttpAdapter.check_service({"base_url": "https://crm/api", **config})
    assert problem.field == field
    assert cause in problem.message


@pytest.mark.parametrize(
    ("endpoint", "field", "cause"),
    [
        *(({"path": path}, "path", "one /") for path in ("bins", "//other/", "http://other/", "@other", "{code}")),
        ({"path": "/bins?code={code}"}, "path", "must not contain ?"),
        ({"path": "/bins/../admin"}, "path", ". or .."),
        ({"path": "/bins/%2e%2E/admin"}, "path", ". or .."),
        ({"path": "/bins/%{code}"}, "path", "starts no escape"),
        ({"path": "/bins/{code"}, "path", "brace"),
        ({"path": "/\\other"}, "path", "backslashes"),
        ({"path": "/bins/{cod}"}, "path", "did you mean 'code'"),
        ({"path": "/bins/{note}"}, "path", "must require 'note'"),
        ({"params": {"notes": {"in": "query"}}}, "params.notes", "did you mean 'note'"),
        (mapped(to="path"), "params.note", "has no {note}"),
        (mapped("GET", to="body"), "params.note", "GET request does not have"),
        (mapped(to="body", explode=False), "params.note", "explode"),
        (mapped(to="query", delimiter="pipe"), "params.note", "delimiter"),
        (mapped(to="header", name="X-A", style="json"), "params.note", "style"),
        ({**mapped(to="query"), "body_format": "text"}, "params.code", "has no fields"),
        ({**mapped(to="file"), "body_format": "json"}, "params.note", "multipart"),
        ({**mapped("DELETE", to="whole_body"), "body_format": "form"}, "params.note", "json"),
        (mapped(to="whole_body"), "params.code", "has no place"),
        (mapped(to="body", name="code"), "params.code", "same place as 'note'"),
        *(
            (mapped(to="header", name=name), "params.note", f"cannot set {name}")
            for name in ("Host", "content_length", "Authorization", "Cookie", "X-HTTP-Method-Override")
        ),
        ({**mapped(to="header", name="x-a"), "headers": {"X-A": 1}}, "params.note", "endpoint fixes"),
        ({"query": {"note": "x"}}, "params.note", "endpoint fixes"),
        ({"query": {"access_token": "x"}}, "query.access_token", "credential"),
        ({"headers": {"Authorization": "x"}}, "headers.Authorization", "credential"),
        ({"body_format": "form", "headers": {"Content-Type": "a/b"}}, "headers", "Content-Type"),
    ],
)
def test_a_bad_endpoint_is_refused_with_field_and_cause(endpoint, field, cause):
    [problem] = HttpAdapter.check_endpoint({"path": "/bins", **endpoint}, INPUT)
    assert problem.field == field
    assert cause in problem.message


def test_only_one_parameter_can_be_the_whole_body():
    endpoint = {
        "method": "PUT",
        "path": "/",
        "params": {name: {"in": "whole_body"} for name in ("code", "note")},
    }
    assert [problem.field for problem in HttpAdapter.check_endpoint(endpoint, INPUT)] == [
        "params.code",
        "params.note",
    ]


def test_parameters_may_be_declared_in_branches_of_the_schema():
    schema = {"allOf": [INPUT], "oneOf": [{"properties": {"zone": {}}}, True]}
    assert HttpAdapter.check_endpoint({"path": "/{code}", "params": {"zone": {"in": "query"}}}, schema) == []


def test_a_fixed_filter_leaves_other_filters_to_the_caller():
    assert HttpAdapter.check_params({"path": "/", "query": {"filter[open]": True}}, {"filter[id]": 1}) == []


def test_a_credential_is_bound_to_the_base_url_and_the_proxy():
    assert HttpAdapter.addresses({"base_url": "http://a", "proxy": "http://b"}) == ["http://a", "http://b"]


def test_every_field_has_the_words_for_a_form():
    def fields(schema):
        for field in schema.get("properties", {}).values():
            yield field
            yield from fields(field.get("additionalProperties") or field)

    schemas = [
        HttpAdapter.service_schema,
        HttpAdapter.endpoint_schema,
        *HttpAdapter.credential_schemas.values(),
    ]
    assert all(field["title"] and field["description"] for schema in schemas for field in fields(schema))


def test_the_manuals_example_passes_every_check():
    manifest = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    [service], [credential] = manifest["services"], manifest["credentials"]
    adapter = adapter_class(service["adapter"])
    problems = Schema(adapter.service_schema).problems(service["config"]) + adapter.check_service(service["config"])
    problems += Schema(adapter.credential_schemas[credential["type"]]).problems(credential["config"])
    problems += adapter.check_login(Login(credential["type"], credential["config"], "abc"))
    for capability in manifest["capabilities"]:
        endpoint = {name: value for name, value in capability["endpoint_config"].items() if name != "service"}
        problems += Schema(adapter.endpoint_schema).problems(endpoint)
        problems += adapter.check_endpoint(endpoint, capability["input_schema"])
    assert problems == []
