"""Which changes to a tool need a review."""

import pytest
from django.core.management import call_command

from registry.adapters.mcp.pins import changed_parts
from registry.snapshot import current_snapshot
from tests.support.gate_calls import calling, import_all
from tests.support.mcp_upstream import run_upstream


def taking(**schema):
    return {"inputSchema": {"type": "object", "properties": {"x": {"anyOf": [{"items": schema}]}}}}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (taking(required=["a", "b"]), taking(required=["b", "a", "b"])),
        (taking(enum=[1, "1", {"a": 1}]), taking(enum=[{"a": 1}, "1", 1])),
        (taking(type=["string", "null"]), taking(type=["null", "string"])),
        (taking(type="string", const="a"), taking(type=["string"], enum=["a"])),
        (taking(oneOf=[{"minimum": 1}, True]), taking(oneOf=[{}, {"minimum": 1}])),
        (taking(dependentRequired={"a": ["b", "c"]}), taking(dependentRequired={"a": ["c", "b"]})),
        (taking(), taking(required=[], properties={}, additionalProperties=True, minLength=0, **{"$comment": "x"})),
        ({"outputSchema": {"$schema": "http://json-schema.org/draft-07/schema#"}}, {"outputSchema": {}}),
        ({"description": "Pays.\n\n    At once.\n    "}, {"description": "Pays.\n\nAt once."}),
        ({}, {"description": "", "annotations": {"readOnlyHint": False, "title": None}}),
        ({}, {"execution": {"taskSupport": "forbidden"}}),
    ],
)
def test_another_spelling_is_no_change(one, other):
    assert changed_parts(one, other) == changed_parts(other, one) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (taking(required=["a", "b"]), taking(required=["a"])),
        (taking(enum=[1]), taking(enum=[True])),
        (taking(enum=[["a", "b"]]), taking(enum=[["b", "a"]])),
        (taking(enum=[]), taking()),
        (taking(const="a b"), taking(const="a  b")),
        (taking(default={"required": ["a", "b"]}), taking(default={"required": ["b", "a"]})),
        (taking(default=None), taking()),
        (taking(prefixItems=[{"type": "string"}, {}]), taking(prefixItems=[{}, {"type": "string"}])),
        (taking(oneOf=[{}, {}]), taking(oneOf=[{}])),
        (taking(properties={"$comment": {}}), taking()),
        (taking(properties={"required": {}}), taking()),
        (taking(additionalProperties=False), taking()),
        (taking(description="In cents."), taking(description="In euros.")),
        (taking(**{"x-mcp-header": "A"}), taking()),
        ({"annotations": {"destructiveHint": False}}, {}),
        ({"annotations": {"readOnlyHint": 0}}, {}),
        ({"outputSchema": {}}, {}),
    ],
)
def test_another_meaning_is_a_change(one, other):
    assert changed_parts(one, other) == changed_parts(other, one) == list(one)


@pytest.fixture
def upstream(store):
    with run_upstream() as upstream:
        service = {"name": "tools", "adapter": "mcp", "config": {"base_url": upstream.url}}
        with calling({"services": [service]}) as upstream.call:
            yield upstream


def test_a_reordered_schema_is_called_and_another_import_changes_nothing(upstream):
    def paying(*order):
        schema = {"properties": {"to": {"enum": list(order)}, "sum": {}}, "required": list(order)}
        return [{"name": "pay", "inputSchema": schema}]

    upstream.tools = paying("to", "sum")
    import_all("tools")
    accepted, upstream.tools = current_snapshot().capabilities["pay"], paying("sum", "to")

    assert upstream.call("pay", to="to", sum=1)["result"] == "done"
    assert [each.standing for each in import_all("tools").candidates] == ["unchanged"]
    assert current_snapshot().capabilities["pay"].version == accepted.version


def test_a_read_only_hint_counts_once_it_is_accepted_and_until_it_is_withdrawn(upstream, capsys):
    def actions(*options):
        call_command("import", "--service", "tools", "--activate", *options)
        return [current_snapshot().capabilities[name].action for name in ("look", "peek", "pay")]

    hints = {"look": True, "peek": True, "pay": "true"}
    upstream.tools = [{"name": name, "annotations": {"readOnlyHint": hint}} for name, hint in hints.items()]

    assert actions() == actions("--accept-reads", "--dry-run") == ["write"] * 3
    assert (
        "until you accept that: look, peek.\nTo accept it, run this again with --accept-reads"
        in capsys.readouterr().out
    )
    assert actions("--accept-reads", "--only", "look") == actions() == ["read", "write", "write"]
    assert actions("--accept-reads") == ["read", "read", "write"]

    upstream.tools[0] = {"name": "look"}
    assert upstream.call("look")["error"]["code"] == "held_for_review"
    assert actions() == ["write", "read", "write"]
    assert "no longer calls it read-only, so it becomes a write" in capsys.readouterr().out
