"""Working through a text in steps gives what one step would, wherever the steps end."""

import random
import unicodedata

import pytest

from reach_base import long_text
from reach_base.deadline import Deadline, OutOfTime, enforced
from reach_base.long_text import STRIDE, folded
from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import MASK, Scrubber

SECRET = "sk-live/4f9a 71c2"
HIDDEN = [
    *("ann@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "123-45-6789", "GB82 WEST 1234 5698 7654 32"),
    *(SECRET, "sk-live%2F4f9a+71c2"),
]


def masked(text):
    text = Scrubber([SECRET])(text)
    for mask in PRESETS.values():
        text = mask(text)
    return text


@pytest.mark.parametrize("hidden", HIDDEN)
def test_a_match_is_found_across_the_end_of_a_step(hidden):
    for before in range(STRIDE - len(hidden) - 1, STRIDE + 2):
        assert masked(" " * before + hidden) == " " * before + MASK


def test_steps_mask_what_one_step_masks(monkeypatch):
    chance = random.Random(7)
    parts = [*HIDDEN, "A", "9", "-", ".", " ", " ", "\n", "订单", "x" * (STRIDE - 9)]
    texts = ["".join(chance.choices(parts, k=60)) for _ in range(20)]
    in_steps = list(map(masked, texts))

    monkeypatch.setattr(long_text, "STRIDE", max(map(len, texts)))

    assert in_steps == list(map(masked, texts))
    assert all(MASK in text for text in in_steps)


def test_folding_in_steps_parts_no_letter_from_its_accent():
    chance = random.Random(7)
    for _ in range(20):
        text = "".join(chance.choices(["e", "\u0301", "\u0323", "Ｓ", "ß", "工", "\u1100", "\u1161"], k=3 * STRIDE))
        assert folded(text) == unicodedata.normalize("NFKC", text).casefold()


@pytest.mark.parametrize("work", [Scrubber([SECRET]), PRESETS["phones"], folded])
def test_work_on_one_long_text_stops_at_the_deadline(work):
    with enforced(Deadline.after(0)), pytest.raises(OutOfTime):
        work("nothing to hide " * 100_000)
