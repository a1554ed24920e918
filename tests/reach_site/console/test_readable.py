import html
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.pages.readable import laid_out, visible_text


def seen(markup):
    """The text, with what is highlighted in ⟦ ⟧."""
    return html.unescape(re.sub("<[^>]*>", "", markup.replace("<mark>", "⟦").replace("</mark>", "⟧")))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Zoë 上海 Москва", "Zoë 上海 Москва"),
        (" a  b ", "⟦␣⟧a⟦␣⟧⟦␣⟧b⟦␣⟧"),
        ("1\r\n2\t3", "1⟦U+000D⟧⟦↵⟧2⟦⇥⟧3"),
        ("1\u202e05\u200b\u00a0\u3164\U000e0041", "1⟦U+202E⟧05⟦U+200B⟧⟦U+00A0⟧⟦U+3164⟧⟦U+E0041⟧"),
        ("p\u0430y \u04101001", "p⟦\u0430 U+0430⟧y ⟦\u0410 U+0410⟧1001"),
        ("\u05d0\u200f\u05d1", "\u05d0⟦U+200F⟧\u05d1"),
        ("e" + "\u0301" * 4, "e\u0301\u0301\u0301⟦U+0301⟧"),
    ],
)
def test_what_could_deceive_is_marked(text, expected):
    assert seen(visible_text(text)) == expected


def test_right_to_left_words_cannot_reorder_the_numbers_around_them():
    assert re.findall("<bdi class[^>]*>(.*?)</bdi>", visible_text("10 שלום רב 20")) == ["שלום רב"]


@given(st.text(st.characters(exclude_characters="⟦⟧") | st.sampled_from(" \n<&\u202e\u05d0\u0430\u0301a1")))
def test_every_character_can_be_read_back(text):
    def original(mark):
        return {"␣": " ", "↵": "\n", "⇥": "\t"}.get(mark[1]) or chr(int(mark[1].rpartition("+")[2], 16))

    assert re.sub("⟦(.*?)⟧", original, seen(visible_text(text))) == text


def test_values_of_different_types_look_different():
    values = [None, "null", "", 0, "0", False, "false", [], {}, [0], {"#1": 0}, {"": 0}]
    assert len({laid_out(value) for value in values}) == len(values)


@pytest.mark.parametrize("digits", ["12345678901234567.10", "0.00000001", "1" + "0" * 30])
def test_a_number_shows_every_digit(digits):
    assert seen(laid_out(Decimal(digits))) == digits
    assert seen(laid_out(Decimal("1E+9"))) == "1000000000"


def test_the_schema_adds_captions_and_hides_nothing():
    line = {"properties": {"sku": {"title": "Item", "description": "What is sent"}, "any": True}}
    schema = {"properties": {"lines": {"items": {"$ref": "#/$defs/line"}}}, "$defs": {"line": line}}
    value = {"lines": [{"sku": "K", "any": 1, "extra": 2}]}
    assert seen(laid_out(value, schema)) == "lines#1skuKItem: What is sentany1extra2"
