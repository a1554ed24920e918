"""What is refused when a workflow is saved, or when what it calls is changed."""

import pytest

from reach_base import exact_yaml
from reach_base.problems import InvalidInput
from registry.access.ownership import owned_capabilities
from registry.changes import apply_changes
from registry.manifests.files import export_manifest, items_of
from registry.models import Capability, Grant, Workflow
from registry.roles import Author
from tests.support import cast
from tests.support.flows import step, tool, undo, workflow

ORDER = {"type": "object", "properties": {"order_id": {}}}


@pytest.fixture
def tools(store):
    closed = tool(
        "look", "GET", output_schema={"type": "object", "properties": {"sku": {}}, "additionalProperties": False}
    )
    manifest = cast.shop_manifest("http://127.0.0.1:9")
    cast.configure(**manifest | {"capabilities": [*manifest["capabilities"], tool("pay"), closed]})


def refusal(author=cast.HOST, **sections):
    with pytest.raises(InvalidInput) as caught:
        cast.configure(author, **sections)
    return str(caught.value)


def test_each_mistake_is_refused_with_its_step(tools):
    for changes, said in (
        ({"params": {"x": "${b.x}"}}, "step b: waits for itself: b -> b"),
        ({"when": "last.ok"}, "waits for itself"),
        ({"compensate": undo("pay", x="${last}")}, "waits for itself"),
        ({"capability": "paay"}, "steps[1].capability: step b: there is no capability named 'paay'; did you mean"),
        ({"on_error": undo("pay") | {"compensate": undo("gone")}}, "steps[1].on_error.compensate.capability: step b"),
        ({"params": {"x": ["${loook}"]}}, "steps[1].params.x[0]: step b: ${loook} names no step; did you mean 'look'"),
        ({"params": {"x": "${input.order}"}}, "step b: input has no field 'order'; did you mean 'order_id'"),
        ({"params": {"x": "${look.skew}"}}, "step b: look has no field 'skew'"),
        ({"params": {"x": "${item}"}}, "step b: ${item} names no step; only a step with for_each"),
        ({"params": {"x": "${look.sku + 1}"}}, "step b: '${look.sku + 1}' is not a reference"),
        ({"params": {"x": "${look"}}, "step b: '${' is not a reference"),
        ({"needs": ["nobody"]}, "step b: there is no step named 'nobody'"),
        ({"when": "look.sku ="}, "steps[1].when: step b: is not valid CEL"),
        ({"when": "other.ok"}, "step b: uses 'other'"),
        ({"for_each": "all of ${look}"}, "step b: must be a list, or one reference"),
        ({"for_each": "${look}", "max_items": 101}, "steps[1].max_items"),
        ({"capability": "query_order", "params": {"order": "A"}}, "step b: query_order takes no 'order'"),
        ({"id": "look"}, "step look: is used twice"),
        ({"id": "input"}, "step input: is a reserved word"),
        ({"capability": "flow"}, "step b: leads to a workflow that calls itself: flow -> flow"),
    ):
        steps = step("look"), step("b", "pay") | changes, step("last", "pay", needs=[changes.get("id", "b")])
        assert said in refusal(workflows=[workflow(*steps, input_schema=ORDER)]), changes
    assert "result.a: ${x} names no step" in refusal(workflows=[workflow(step("pay"), result={"a": "${x}"})])
    assert not Workflow.objects.exclude(steps=None).exists()


def test_nesting_and_fan_out_are_limited(tools):
    chain = [workflow(step("s", called), name=name) for name, called in (("c", "pay"), ("b", "c"), ("a", "b"))]
    cast.configure(workflows=chain)
    assert "step s: nests workflows more than 3 deep" in refusal(workflows=[workflow(step("s", "a"))])
    assert "workflow 'a' would break" in refusal(
        workflows=[workflow(step("s", "d"), name="c"), chain[0] | {"name": "d"}]
    )

    wide = workflow(step("s", "pay", for_each="${input.all}"), name="wide")
    each = step("each", "wide", for_each="${input.all}")
    assert "step each: may take a run past 1000 calls" in refusal(workflows=[wide, workflow(each)])
    assert cast.configure(workflows=[wide, workflow(each | {"max_items": 9})]).changes


def test_what_a_workflow_calls_cannot_be_taken_from_under_it(tools):
    grant = cast.grant(resource="workflow/flow", action="execute")
    cast.configure(workflows=[workflow(step("pay", params={"x": 1}), approvers=["ann"])], grants=[grant])

    assert "workflow 'flow' would break: step pay" in refusal(delete=Capability.objects.filter(name="pay"))
    assert "pay takes no 'x'" in refusal(capabilities=[tool("pay", input_schema=ORDER)])
    assert "taken by a workflow" in refusal(capabilities=[tool("flow")])
    assert "taken by a capability" in refusal(workflows=[workflow(step("look"), name="pay")])
    assert cast.configure(**export_manifest()).changes == []
    cast.configure(delete=Workflow.objects.filter(name="flow"))
    assert not Grant.objects.filter(resource="workflow/flow").exists()


def test_only_admins_write_workflows(tools):
    cast.configure(teams=[{"name": "care", "members": ["olga"]}], workflows=[workflow(step("pay"))])
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9", team="care")])
    owner = cast.person("olga", "owner")

    assert "admin" in refusal(Author.of(owner), workflows=[workflow(step("look"), name="mine")])
    assert "taken" in refusal(Author.of(owner), capabilities=[tool("flow")])
    assert not owned_capabilities(owner).filter(name="flow").exists()


def test_pruning_removes_a_workflow_together_with_its_tools(tools):
    (manifest,) = exact_yaml.load_all(b"workflows: [{name: flow, steps: [{id: a, capability: extra}]}]")
    apply_changes(cast.HOST, list(items_of(manifest | {"capabilities": [tool("extra")]})), from_manifest=True)

    outcome = apply_changes(cast.HOST, from_manifest=True, prune=True)

    assert [(change.label, change.name) for change in outcome.changes] == [
        ("workflow", "flow"),
        ("capability", "extra"),
    ]
