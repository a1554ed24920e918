import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.messages import Message, text

LINK = "https://reach.example/admin/approvals/1/"
words = st.lists(st.sampled_from([*"<>&@:/.=?\\\r\n\u2028\u202e\ud800审a1 ", "com", "://", "x" * 900])).map("".join)


@pytest.mark.parametrize(
    ("given_text", "shown"),
    [
        ("refund_order 12.50 订单", "refund_order 12.50 订单"),
        ("https://evil.example/a", "https[:]//evil[.]example/a"),
        ("ann@example.com", "ann＠example[.]com"),
        ("10.0.0.1", "10[.]0.0.1"),
        ("<!channel>", "＜!channel＞"),
        ("a\r\nOpen: b\u202e", "a\\r\\nOpen: b\\u202e"),
    ],
)
def test_ordinary_text_is_kept_and_live_text_is_visibly_disarmed(given_text, shown):
    assert text.inert(given_text, 100) == shown


@given(words, st.lists(st.tuples(words, words), max_size=40), st.integers(600, 9000))
def test_any_message_fits_keeps_its_link_and_has_nothing_else_live(title, facts, limit):
    whole = text.whole_text(Message(title, tuple(facts), LINK, "Review"), limit)
    assert len(whole.encode()) <= limit
    assert whole.endswith(f"Review: {LINK}")
    assert len(whole.splitlines()) <= len(facts) + 4
    assert not re.search(r"[<>&@\u202e]|://|=\?|\w\.com", whole.removesuffix(LINK))


def test_a_long_value_is_cut_visibly_and_pushes_no_other_out():
    facts = (("User", "审" * 5000), ("Purpose", "b" * 5000), ("Amount", "25"))
    user, purpose, amount = text.facts_of(Message("Approve", facts), 1000).split("\n")
    assert (user.endswith(text.CUT), purpose.endswith(text.CUT), amount) == (True, True, "Amount: 25")
