import re
from decimal import Decimal
from pathlib import Path

import pytest

from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput
from registry.changes import apply_changes, describe_outcome
from registry.manifests.files import export_manifest, read_manifests
from registry.models import Agent, Capability
from tests.support import cast
from tests.support.http_service import run_http_service
from tests.support.installation import CHECKOUT


@pytest.fixture(autouse=True)
def _in_an_empty_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def apply(*paths, **options):
    return describe_outcome(apply_changes(cast.HOST, read_manifests(map(Path, paths)), from_manifest=True, **options))


def refusal(*paths):
    with pytest.raises(InvalidInput) as refused:
        apply(*paths)
    assert export_manifest() == {}
    return str(refused.value)


def with_capability(**changes):
    service = cast.http_service("shop", "http://127.0.0.1:9")
    return exact_yaml.dump({"services": [service], "capabilities": [cast.query_order(**changes)]})


BAD_YAML = [
    ("agents: [{name: a, enabeld: true}]", "agents[0].enabeld: is not a known field; did you mean 'enabled'?"),
    ("agent: []", "agent: is not a known section; did you mean 'agents'?"),
    ("agents: {name: a}", "agents: must be a list"),
    ("agents: [a]", "agents[0]: must be an object, not a string"),
    ("agents: [{name: a b}]", "agents[0].name: must be up to 64 letters"),
    ("agents: [{name: a, enabled: no}]", "agents[0].enabled: must be true or false"),
    ("agents: [{name: a}, {name: a}]", "agents[1]: agent 'a' is also defined at m.yaml: agents[0]"),
    ("agents: [{name: a, rate_limit: {}}]", "agents[0].rate_limit.capacity: is required"),
    ('agents: [{name: a, description: "a\\0"}]', "agents[0].description: contains a NUL character"),
    ("agents: [{name: a", "line 2, column 1: is not valid YAML"),
    ("agents: [{name: Zoë}]".encode("latin-1"), "is not UTF-8 text"),
    ("- name: a", "must be a mapping with sections"),
    ("# nothing\n", "is empty"),
    (f"agents: [{{name: {'[' * 100}{']' * 100}}}]", "agents[0].name[0][0][0]: is nested more than 64 levels deep"),
    ("services: [{name: s, adapter: htp, config: {}}]", "services[0].adapter: there is no adapter named 'htp'; did"),
    ("services: [{name: s, adapter: http, config: {}}]", "services[0].config.base_url: is required"),
    ("grants: [{subject: a, action: read, resource: '*/*'}]", "grants[0].subject: there is no agent named 'a'"),
    ("grants: [{subject: '*', action: read, resource: crm}]", "grants[0].resource: must be <service>/<capability>"),
    ("teams: [{name: t, members: ['a b']}]", "teams[0].members[0]: Enter a valid username"),
    (with_capability(mask=["items[0].sku"]), "capabilities[0].mask[0]: takes no $, * or [ ]"),
    (with_capability(adapter="sql"), "capabilities[0].adapter: must be 'http'"),
    (with_capability(input_schema={"type": "array"}), "capabilities[0].input_schema.type: must be 'object'"),
    (
        with_capability(input_schema={"type": "object", "required": ["order"], "properties": {"order_id": {}}}),
        "capabilities[0].input_schema.required: 'order' is not in properties; did you mean 'order_id'?",
    ),
    (
        with_capability(endpoint_config={"service": "shp", "path": "/"}),
        "capabilities[0].endpoint_config.service: there is no service named 'shp'; did you mean 'shop'?",
    ),
    (
        with_capability(endpoint_config=[{"service": "shop", "path": "/", "metod": "GET"}]),
        "capabilities[0].endpoint_config[0].metod: is not a known field; did you mean 'method'?",
    ),
]
BAD_JSON = [
    ('{"agents": [],}', "is not valid JSON"),
    ('{"agents": [], "agents": []}', "agents: is given twice"),
    ("[" * 100_000, "is nested too deeply"),
    ("null", "is empty"),
]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        pytest.param(name, *case, id=case[1])
        for name, bad in (("m.yaml", BAD_YAML), ("m.json", BAD_JSON))
        for case in bad
    ],
)
def test_a_bad_manifest_is_refused_with_its_file_field_and_cause(name, content, message):
    assert f"{name}: {message}" in refusal(write(name, content))


def test_a_remote_reference_is_refused_and_not_fetched():
    with run_http_service() as server:
        remote = {"type": "object", "$schema": server.url, "properties": {"order_id": {"$ref": f"{server.url}/id"}}}
        message = refusal(write("m.yaml", with_capability(input_schema=remote)))

    assert "input_schema.properties.order_id.$ref: points outside this schema" in message
    assert server.requests == []


def test_a_file_past_the_limit_is_refused():
    with write("m.yaml", "").open("wb") as file:
        file.truncate(32 * 1024 * 1024 + 1)

    assert refusal("m.yaml") == "m.yaml: is larger than the limit of 33,554,432 bytes"


def test_the_problems_of_every_file_are_reported_together():
    message = refusal(write("good.yaml", "agents: [{name: a}]"), write("bad.yaml", "agent: []"), "gone.yaml")

    assert [line.partition(":")[0] for line in message.splitlines()] == ["bad.yaml", "gone.yaml"]


def test_a_folder_is_read_through_its_links_and_without_its_hidden_files():
    write("all/a.yaml", "grants: [{subject: b, action: read, resource: '*/*'}]\n---\nagents: [{name: a}]\n---\n")
    write("all/inner/b.JSON", '{"agents": [{"name": "b"}]}')
    write("elsewhere/c.yml", "agents: [{name: c}]")
    Path("all/linked").symlink_to("../elsewhere")
    Path("all/inner/loop").symlink_to("..")
    for ignored in ("all/.git/x.yaml", "all/.#a.yaml", "all/README.md"):
        write(ignored, "not a manifest")

    apply("all", "all/a.yaml")

    assert [agent.name for agent in Agent.objects.all()] == ["a", "b", "c"]


def test_a_folder_without_manifests_is_not_taken_for_an_empty_registry():
    assert refusal(write("none/README.md", "").parent) == "none: holds no .yaml, .yml or .json file"


def test_a_file_may_hold_one_bare_capability(shop):
    assert apply(write("one.yaml", exact_yaml.dump(cast.query_order(name="bare")))) == "+ capability bare\n1 change."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it_is_read(encoding):
    apply(write("m.yaml", "agents:\r\n  - name: a\r\n    description: Zoë\r\n".encode(encoding)))

    assert Agent.objects.get().description == "Zoë"


def test_an_export_keeps_values_exact_and_applies_as_no_change(shop):
    amount = {"type": "number", "maximum": Decimal("12345678901234567.10"), "examples": ["1e3", "no", 2**70]}
    schema = {"type": "object", "properties": {"amount": amount}}
    cast.configure(capabilities=[cast.refund_order(description="上海:\n  # two lines ", input_schema=schema)])

    exported = exact_yaml.dump(export_manifest())

    assert apply(write("export.yaml", exported)) == "No changes."
    assert "maximum: 12345678901234567.10" in exported
    assert cast.SHOP_SECRET not in exported
    assert exact_json.same(Capability.objects.get(name="refund_order").input_schema, schema)


def test_the_examples_in_the_manual_apply_and_print_what_it_says(monkeypatch):
    page = (CHECKOUT / "docs/manifests.md").read_text()
    whole, bare = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("CRM_KEY", "k-123456")

    assert apply(write("crm.yaml", whole)).endswith("\n11 changes.")
    assert f"$ reach apply query_order.yaml\n{apply(write('query_order.yaml', bare))}\n```" in page
