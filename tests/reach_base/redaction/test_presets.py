import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import MASK

PERSONAL = {
    "phones": [
        *("13800138000", "138-0013-8000", "138 0013 8000", "+86 138 0013 8000", "8613800138000", "010-65529988"),
        *("+14155550123", "+1 (415) 555-0123", "(415) 555-0123", "415-555-0123", "415.555.0123", "+44 20 7946 0958"),
    ],
    "emails": ["ann@example.com", "zoë.o+shop@mail.example.co.uk", "13800138000@example.cn", "a" * 99 + "@example.com"],
    "cards": [
        *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "378282246310005", "3782 822463 10005"),
        *("6200000000000005", "6205500000000000004", "6205 5000 0000 0000 004", "4111 1111 1111 1111 737"),
    ],
    "ibans": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "BE68 5390 0754 7034", "NO9386011117947"],
    "id_numbers": ["11010519491231002X", "11010519491231002x", "078-05-1120", "078 05 1120"],
}
ORDINARY = [
    *("SF100200300400", "100200300400", "138001380001", "9007199254740995", "12345678901234567.10", "15000000000.00"),
    *("ORD-13800138000", "112-1234567-1234567", "2026-12-31T10:00:00+0800", "2026-12-31 10:00", "+1234567.89"),
    *("+15000000", "0.13800138000", "1798675200000", "4111111111111112", "110105194912310021", "000-12-3456"),
    *("192.168.100.1234", "550e8400-e29b-41d4-a716-446655440000", "react@18.2.0", "1,380,013,800", "4006381333931"),
    *("DE89370400440532013001", "SF1002003004005"),
]


def masked(text):
    for mask in PRESETS.values():
        text = mask(text)
    return text


@pytest.mark.parametrize(("preset", "value"), [(name, value) for name in PERSONAL for value in PERSONAL[name]])
def test_personal_data_is_masked_in_english_and_chinese_text(preset, value):
    for sentence in ("{}", "It is {}.", "请联系{}谢谢", '{{"a":"{}"}}'):
        assert PRESETS[preset](sentence.format(value)) == masked(sentence.format(value)) == sentence.format(MASK)


@pytest.mark.parametrize("value", ORDINARY)
def test_order_numbers_amounts_and_ids_survive(value):
    assert masked(f"订单{value}, or {value}.") == f"订单{value}, or {value}."


def test_an_iban_is_masked_before_a_word_that_could_be_its_next_group():
    assert masked("BE68 5390 0754 7034 EUR 100") == f"{MASK} EUR 100"


@given(st.integers(10**11, 10**12 - 1))
def test_no_bare_twelve_digit_number_is_masked(number):
    assert masked(str(number)) == str(number)


@pytest.mark.parametrize("unit", ["1", "a", "a.", "a@", "@a-", "+1-", "1111 ", "(4", "中", "a@a.1"])
def test_hostile_text_is_got_through(unit):
    """With a quadratic pattern, this would not end."""
    assert masked(f"@{unit * 100_000} ann@example.com").endswith(f" {MASK}")
