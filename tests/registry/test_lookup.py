"""The index may skip only what could not have matched: a denial that it missed would let a call through."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from registry.snapshot import GrantEntry, RuleEntry
from registry.snapshot.access import Grants, Rules

names = st.sampled_from(["a", "b", "ab", "label"])
patterns = names | st.sampled_from(["*", "a*", "*b", "?", "[ab]", "[!a]", "a?", "[a/b]", "[", ""])
resources = st.builds("{}/{}".format, patterns, patterns) | st.builds("label:{}".format, patterns) | patterns
tools = st.builds(SimpleNamespace, name=names, action=st.just("read"), label=patterns)
grants = st.builds(GrantEntry, st.just(""), st.booleans(), st.sampled_from(["read", "write", "*"]), resources)
rules = st.builds(RuleEntry, names, st.just(""), patterns, st.just("true"), st.booleans())


@settings(max_examples=200)
@given(st.lists(grants, min_size=8, max_size=20), st.lists(rules, max_size=8), names, tools)
def test_it_finds_what_trying_each_one_finds_in_the_same_order(grants, rules, service, tool):
    assert Grants(grants).covering(service, tool) == [grant for grant in grants if grant.covers(service, tool)]
    assert Rules(rules).covering(tool) == [rule for rule in rules if rule.covers(tool)]
