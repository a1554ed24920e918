import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.redaction.secrets import MASK, Scrubber, looks_secret, redact

SECRET = 'p@ss word/"ü"'


SPELLINGS = [
    *(SECRET, quote_plus(SECRET), quote(quote(SECRET)), html.escape(SECRET), html.escape(html.escape(SECRET))),
    *(json.dumps(SECRET)[1:-1], json.dumps(json.dumps(SECRET)[1:-1])[1:-1], "\x00".join(SECRET)),
    *(SECRET.replace("@", "\\u0040").replace("/", "\\/"), SECRET.replace("@", "&#X40;").replace("ü", "&uuml;")),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_masked_however_it_is_spelled(spelling):
    assert Scrubber([SECRET])({spelling: [f"<{spelling}>"]}) == {MASK: [f"<{MASK}>"]}


@given(st.binary(max_size=9), st.text(min_size=8, max_size=30), st.binary(max_size=5), st.booleans())
def test_a_secret_inside_base64_is_masked(before, secret, after, for_urls):
    encoded = (base64.urlsafe_b64encode if for_urls else base64.b64encode)(before + secret.encode() + after).decode()

    rest = Scrubber([secret])(encoded).replace(MASK, "").rstrip("=")

    assert len(rest) <= len(before + after) * 4 // 3 + 4


def test_a_short_secret_is_masked_only_where_it_stands_alone():
    assert Scrubber(["cat"])("key=cat in the catalogue") == f"key={MASK} in the catalogue"


@pytest.mark.parametrize("before", ["pw%3D", "pw%253D", "pw:\\n", "\\u0022"])
def test_a_short_secret_is_masked_after_an_escaped_separator(before):
    assert Scrubber(["hunter2"])(f"{before}hunter2") == before + MASK


@pytest.mark.parametrize("before", [b"ann:", b"anna:", b"annie:"])
def test_a_short_password_is_masked_inside_base64(before):
    assert MASK in Scrubber(["hunter2"])(base64.b64encode(before + b"hunter2 and more").decode())


def test_a_secret_echoed_as_a_number_is_masked():
    assert Scrubber(["482913"])({"pin": 482913, "qty": 48}) == {"pin": MASK, "qty": 48}


@pytest.mark.parametrize("name", ["password", "X-API-Key", "apiKey", "client_secret", "accessToken", "card_cvv"])
def test_secret_looking_names(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["shipping", "nextPageToken", "max_tokens", "key", "author"])
def test_ordinary_names(name):
    assert not looks_secret(name)


def test_redaction_reaches_nested_fields_and_our_own_keys():
    value = {"users": [{"name": "reach_" + "a" * 40, "password": {"old": "x"}}]}
    assert redact(value) == {"users": [{"name": MASK, "password": MASK}]}
