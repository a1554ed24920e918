"""Files in pieces: their base64, their names, and secrets inside them."""

import base64
import html
import json
from itertools import pairwise
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.files.content import concatenated
from reach_base.files.echoes import EchoFinder
from reach_base.files.names import content_type_problem, filename_in, filename_problem, name_and_type

SPELLINGS = [
    str.encode,
    lambda secret: quote(secret, safe="").encode(),
    lambda secret: json.dumps(secret).encode(),
    lambda secret: html.escape(secret).encode(),
    lambda secret: secret.encode("utf-16-le"),
    *(lambda secret, n=n: base64.b64encode(b"x" * n + secret.encode() + b"yz") for n in range(3)),
]


@given(st.lists(st.binary(max_size=8)))
def test_base64_in_pieces_is_that_of_the_whole(pieces):
    encoded, expected = concatenated(pieces).in_base64(), base64.b64encode(b"".join(pieces))

    assert (b"".join(encoded.pieces()), len(encoded)) == (expected, len(expected))


@settings(max_examples=60)
@given(st.text("aZ09+/&-_ ", min_size=8, max_size=20), st.sampled_from(SPELLINGS), st.sets(st.integers(0, 80)))
def test_a_secret_is_found_in_each_spelling_wherever_the_pieces_are_cut(secret, spell, cuts):
    data, finder = b"\xff\x00" * 10 + spell(secret) + b"\xfe" * 10, EchoFinder([secret])

    assert any(finder.finds(data[start:end]) for start, end in pairwise([0, *sorted(cuts), None]))
    assert not EchoFinder([secret]).finds(b"\xff" + spell(secret[:4] + "##" + secret[6:]))


@given(st.text("/\\.;=\"'*%0 a\x00\xc3\xff"), st.text(), st.booleans())
def test_any_header_gives_a_name_and_a_type_that_can_be_sent_on(name, content_type, is_extended):
    header = f"attachment; filename{'*' * is_extended}={name}"

    name, content_type = name_and_type(filename_in(header), content_type)

    assert name and not filename_problem(name) and not content_type_problem(content_type)
