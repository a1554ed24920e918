from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput

PIECES = [*"-?:,[]{}#&*!|>'\"%@`~=.+e01 \t\n\r\\\x85\xa0\u2028\ufeff\x1b上😀", "<<", "null", "no", "True", "---", "..."]
tricky_text = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
texts = tricky_text | st.text() | st.lists(tricky_text, min_size=40, max_size=60).map(" ".join)
numbers = st.integers() | st.decimals(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=8,
)


def load(text):
    (document,) = exact_yaml.load_all(text.encode())
    return document


@given(values)
@example({"<<": {"a": 1}, "1e3": "1e3", "": "", "x": [".5", "+1", "007", "1_000", " a\n", "\n"]})
def test_what_is_written_reads_back_the_same(value):
    assert exact_json.same(load(exact_yaml.dump({"v": value})), {"v": value})


@given(st.lists(st.sampled_from([*PIECES, "a: ", "- ", "&a ", "*a", "\n  "]), max_size=20).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        documents = exact_yaml.load_all(text.encode())
    except InvalidInput as error:
        assert error.problems[0].message
    else:
        assert exact_json.same(exact_json.loads(exact_json.dumps(documents)), documents)


@pytest.mark.parametrize("text", ["no", "NO", "on", "2026-12-31", "007", "12:30", "0x1F", "1_000", "1.2.3", ".inf"])
def test_what_only_looks_like_a_value_stays_text(text):
    assert load(f"a: {text}") == {"a": text}


def test_numbers_keep_every_digit():
    loaded = load("[9007199254740995, 12345678901234567.10, 1e3, '5', !!str 5]")

    assert loaded == [9007199254740995, Decimal("12345678901234567.10"), 1000, "5", "5"]
    assert str(loaded[1]) == "12345678901234567.10"


def test_keys_are_always_text():
    assert load("{200: a, true: b, null: c}") == {"200": "a", "true": "b", "null": "c"}


def test_a_merge_gives_way_to_own_keys_and_to_earlier_sources():
    loaded = load("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")

    assert loaded["c"] == {"x": 3, "y": 1, "z": 2}


def alias_bomb():
    return "l0: &l0 x\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 10}]\n" for n in range(30))


REFUSED = {
    "line 2, column 1: gives 'a' twice": "a: 1\na: 2",
    "line 2, column 1: is not valid YAML: indent with spaces": "a:\n\tb: 1",
    "has a YAML tag": "a: !!python/object/apply:os.getcwd []",
    "has a key that is not text": "path: {{id}}",
    "not defined above it": "a: &a [*a]",
    "merges something that is not a mapping": "<<: 1",
    "nested more than 200 levels": "- " * 100_000,
    "aliases that expand": alias_bomb(),
    "expand to over": f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]",
    "more than 1000 digits": "1" * 5000,
    "control character": "a: \x00",
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_yaml_is_refused_with_its_cause(message):
    with pytest.raises(InvalidInput, match=message):
        load(REFUSED[message])


def test_an_error_never_quotes_the_line():
    with pytest.raises(InvalidInput) as refusal:
        load("secret: hunter2: x")

    assert "hunter2" not in str(refusal.value)
