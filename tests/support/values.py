"""Hypothesis strategies for JSON values."""

from hypothesis import strategies as st

numbers = st.integers(-(10**30), 10**30) | st.decimals(-(10**25), 10**25, places=12)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=8), inner, max_size=6),
    max_leaves=25,
)
