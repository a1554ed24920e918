from hypothesis import given
from hypothesis import strategies as st

from registry.models import Proposal
from registry.proposals.entries import conflicts, merged_entry

FIELDS = "abcd"
entries = st.dictionaries(st.sampled_from(FIELDS), st.integers(0, 2))


@given(base=entries, proposed=entries, live=entries)
def test_a_merge_loses_neither_sides_change_without_reporting_a_conflict(base, proposed, live):
    proposal = Proposal(base=base, document=proposed)
    result, disputed = merged_entry(proposal, live), conflicts(proposal, live)

    for name in FIELDS:
        changes = {side.get(name) for side in (proposed, live)} - {base.get(name)}
        assert (name in disputed) == (len(changes) == 2)
        assert result.get(name) in (changes or {base.get(name)})
