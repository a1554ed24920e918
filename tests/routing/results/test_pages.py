import copy

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reach_base.trimming import ELLIPSIS, json_size, trim
from routing.results.pages import START, NoSuchPage, page_at

TEXTS = st.builds(lambda text, times: text * times, st.text('ab"\n语😀…', max_size=6), st.integers(1, 120))
SCALARS = st.none() | st.booleans() | st.integers() | st.just(10**200) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda parts: (
        st.builds(lambda items, times: items * times, st.lists(parts, max_size=4), st.integers(1, 5))
        | st.dictionaries(st.text("abc", max_size=3) | TEXTS, parts, max_size=6)
    ),
    max_leaves=12,
)


def add(parent, step, path, page):
    """Put a page in its place, refusing any overlap or hole."""
    if isinstance(parent, list) and step == len(parent):
        parent.append(None)
    held = parent[step] if isinstance(parent, list) else parent.get(step)
    if path:
        parent[step] = ([] if isinstance(path[0], int) else {}) if held is None else held
        add(parent[step], path[0], path[1:], page)
    elif isinstance(page.value, dict):
        assert not page.value.keys() & (held or {}).keys()
        parent[step] = (held or {}) | page.value
    elif page.offset is None:
        assert held in (None, ELLIPSIS)
        parent[step] = page.value
    else:
        held = held or page.value[:0]
        assert held[page.offset :] in ([], "", ELLIPSIS)
        assert len(held) >= page.offset
        parent[step] = held[: page.offset] + page.value


@settings(derandomize=True, deadline=None, max_examples=200)
@given(VALUES, st.integers(256, 500))
@example(list(range(500)), 256)
@example({"total": 500, "items": list(range(500))}, 256)
@example({"a": "x" * 900, "b": ["语" * 400] * 3, "c": "z" * 900}, 256)
@example({f"field{number}": number for number in range(200)}, 256)
@example({"k" * 300: [], "l" * 300: {}, "m" * 300: "", "n" * 300: None, "o" * 300: 1}, 256)
def test_the_pages_hold_everything_exactly_once_and_each_fits(whole, limit):
    shown, omitted = trim(whole, limit)
    gathered, position = [copy.deepcopy(shown)], START if omitted else None

    while position:
        page = page_at(whole, shown, position, limit)
        assert json_size(page.value) <= limit
        add(gathered, 0, page.path, copy.deepcopy(page))
        position = page.next

    assert gathered == [whole]


def test_a_number_longer_than_a_page_comes_whole():
    whole = {"n": 10**400}
    page = page_at(whole, trim(whole, 256)[0], START, 256)
    assert (page.path, page.value, page.next) == (("n",), 10**400, None)


@pytest.mark.parametrize("position", [(0,), (1, 0), (0, 500), (0, 0, 1), (0, 0, 0, 0), (0, 500, 0)])
def test_a_position_outside_the_result_is_refused(position):
    whole = list(range(500))
    with pytest.raises(NoSuchPage):
        page_at(whole, trim(whole, 256)[0], position, 256)
