import re

from hypothesis import given
from hypothesis import strategies as st

from reach_base.schemas import Schema, closed, object_schema
from reach_base.schemas.aliases import Aliases

TEXT = {"type": "string"}
NAMES = st.lists(st.text("ab_$[].1订 ", max_size=4) | st.just("x" * 70), unique=True, min_size=1, max_size=6)


@given(NAMES, NAMES)
def test_a_value_that_fits_the_aliased_schema_comes_back_fitting_the_real_one(outer, inner):
    row = object_schema(dict.fromkeys(inner, TEXT), *inner)
    schema = object_schema({name: {"type": "array", "items": {"$ref": "#/$defs/row"}} for name in outer}, *outer)
    aliases = Aliases(schema | {"$defs": {"row": row}})
    shown = aliases.schema()
    shown_inner = list(shown["$defs"]["row"]["properties"])
    assert all(re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) for name in (*shown["properties"], *shown_inner))

    sent = {alias: [dict(zip(shown_inner, inner, strict=True))] for alias in shown["properties"]}
    assert Schema(shown).problems(sent) == []
    real = {name: [{each: each for each in inner}] for name in outer}
    assert aliases.restore(sent) == aliases.restore(real) == real


def test_free_form_data_keeps_its_keys():
    aliases = Aliases(object_schema({"filter[id]": TEXT, "extra": {"type": "object"}}))
    sent = {"filter_id": "7", "extra": {"filter_id": "mine"}}
    assert aliases.restore(sent) == {"filter[id]": "7", "extra": {"filter_id": "mine"}}


def test_an_alias_never_replaces_the_value_given_under_the_real_name():
    schema = {"type": "object", "properties": {"$top": TEXT}}
    both = Aliases(schema).restore({"$top": "1", "_top": "2"})
    assert both == {"$top": "1", "_top": "2"}
    assert Schema(closed(schema)).problems(both)


def test_references_survive_renaming_and_recursion():
    properties = {"a b": TEXT, "same": {"$ref": "#/properties/a%20b"}, "child": {"$ref": "#"}}
    aliases = Aliases({"$id": "urn:tree", "type": "object", "properties": properties})
    shown = Schema(aliases.schema())
    assert shown.problems({"same": "x", "child": {"child": {"a_b": "x"}}}) == []
    assert shown.problems({"child": {"child": {"same": 1}}})
    assert aliases.restore({"child": {"child": {"a_b": "x"}}}) == {"child": {"child": {"a b": "x"}}}


def test_a_reference_to_an_anchor_means_the_same_under_aliases():
    line = object_schema({"a b": TEXT}) | {"$anchor": "line"}
    schema = {"$id": "urn:order", "properties": {"first": line, "second": {"$ref": "#line"}}}
    aliases = Aliases(schema)
    assert aliases.restore({"second": {"a_b": "x"}}) == {"second": {"a b": "x"}}
    for rules, name in ((schema, "a b"), (aliases.schema(), "a_b")):
        assert not Schema(rules).problems({"second": {name: "x"}}) and Schema(rules).problems({"second": {name: 1}})
    assert "$anchor" not in str(aliases.schema())


def test_a_name_in_another_script_is_kept_in_the_description():
    [rule] = Aliases(object_schema({"订单号": TEXT})).schema()["properties"].values()
    assert rule["description"] == "订单号"
