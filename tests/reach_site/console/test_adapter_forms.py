"""The example on each adapter's page, typed into the guided form by an owner. Nothing is sent to a proposed address."""

import re

import pytest

from reach_base import exact_json, exact_yaml
from reach_base.pages.forms import LinesField
from registry.adapters import adapter_class, adapter_names
from registry.admin.fields import PairsField
from registry.admin.nested import NestedField
from tests.reach_site.console.test_guided_form import START, stored
from tests.reach_site.console.visitor import _Inputs, errors
from tests.support import cast
from tests.support.installation import CHECKOUT


def example(adapter):
    block = re.search(r"```yaml\n(.*?)```", (CHECKOUT / f"docs/adapters/{adapter}.md").read_text(), re.DOTALL)[1]
    return exact_yaml.load_all(block.encode())[0]


def typed(form, prefix, settings):
    """What a person types for these settings, each of which must have a field."""
    values = {}
    for name, value in settings.items():
        field = form.fields.get(path := f"{prefix}.{name}")
        if field is None:
            values |= typed(form, path, value)
        elif isinstance(field, NestedField):
            values[path] = exact_json.dumps_text(value)
        elif isinstance(field, PairsField):
            values[path] = "\n".join(f"{key}: {exact_json.as_text(item)}" for key, item in value.items())
        else:
            values[path] = (
                "\n".join(map(exact_json.as_text, value))
                if isinstance(field, LinesField)
                else exact_json.as_text(value)
            )
    return values


def fill(visitor, path, prefix, settings, **others):
    opened = visitor.get(path)
    values = _Inputs(opened.text).values | typed(opened.context_data["form"], prefix, settings) | others
    return visitor.post(path, values)


def complete(schema, settings):
    """With its defaults. A table's values are compared as text, which is how they are sent."""
    defaults = {name: rule["default"] for name, rule in schema["properties"].items() if "default" in rule}
    tables = {
        name: settings[name] for name in settings.keys() & {"headers", "query"} if isinstance(settings[name], dict)
    }
    return (
        defaults
        | settings
        | {name: {key: exact_json.as_text(table[key]) for key in table} for name, table in tables.items()}
    )


@pytest.mark.parametrize("name", adapter_names())
def test_the_example_of_each_adapter_can_be_typed_in(owner, name):
    adapter, manifest = adapter_class(name), example(name)
    if adapter.unavailable:
        pytest.skip(adapter.unavailable)
    service = manifest["services"][0]
    config = complete(adapter.service_schema, service["config"])

    saved = fill(owner, f"{START}new/{name}/", "config", service["config"], name="typed")

    if adapter.touches_host(service["config"]):
        assert stored("typed", "services") is None
        (offered,) = exact_yaml.load_all(saved.context_data["manifest"].encode())
        assert complete(adapter.service_schema, offered["services"][0]["config"]) == config
        return
    assert saved.status_code == 302, errors(saved)
    assert complete(adapter.service_schema, stored("typed", "services")["config"]) == config
    for type_ in adapter.credential_schemas.keys() - adapter_class("http").credential_schemas.keys():
        assert 'name="secret"' in owner.read(f"{START}services/typed/credential/", type=type_)

    tool = next(each for each in manifest["capabilities"] if each["endpoint_config"]["service"] == service["name"])
    endpoint = {key: value for key, value in tool["endpoint_config"].items() if key not in ("service", "params")}
    schema = tool.get("input_schema", {})
    rows = {"row-TOTAL_FORMS": len(schema.get("properties", {}))}
    for number, parameter in enumerate(schema.get("properties", {})):
        rows |= {f"row-{number}-name": parameter, f"row-{number}-type": "other"}
        rows |= {f"row-{number}-required": "on"} if parameter in schema.get("required", ()) else {}
    fields = {"name": "typed", "do": "publish", "action": tool.get("action", ""), **rows}

    saved = fill(owner, f"{START}services/typed/tool/", "endpoint_config", endpoint, **fields)

    assert saved.status_code == 302, errors(saved)
    route = complete(adapter.endpoint_schema, stored("typed")["endpoint_config"])
    assert route == complete(adapter.endpoint_schema, endpoint) | {"service": "typed"}


def test_an_address_that_is_not_required_is_not_folded_away(admin):
    assert [field.name for field in admin.get(f"{START}new/mcp/").context_data["config"].main] == ["config.base_url"]


def test_a_new_tool_leads_to_the_import_where_its_adapter_has_one(owner):
    assert 'href="/admin/import/?service=shop"' in owner.read(f"{START}services/shop/tool/")
    assert "import them" not in owner.read(f"{START}tools/query_order/")


def test_a_tool_that_runs_a_program_comes_back_as_a_manifest_that_applies(admin):
    cast.configure(services=[{"name": "echo", "adapter": "command", "config": {"program": "/bin/echo"}}])
    endpoint = {"args": ["hello"], "success_codes": [0, 3]}

    refused = fill(admin, f"{START}services/echo/tool/", "endpoint_config", endpoint, name="greet", do="publish")

    assert stored("greet") is None
    cast.configure(**exact_yaml.load_all(refused.context_data["manifest"].encode())[0])
    assert stored("greet")["endpoint_config"] == {"service": "echo", **endpoint}
