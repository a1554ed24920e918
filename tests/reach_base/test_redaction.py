import json
from urllib.parse import quote_plus

import pytest

from reach_base.redaction import MASK, Scrubber, looks_secret, redact

SECRET = 'p@ss word/"ü"'


@pytest.mark.parametrize("spelling", [SECRET, quote_plus(SECRET), json.dumps(SECRET)[1:-1], "cEBzcyB3b3JkLyLDvCI"])
def test_a_secret_is_masked_however_it_is_spelled(spelling):
    assert Scrubber([SECRET])({spelling: [f"<{spelling}>"]}) == {MASK: [f"<{MASK}>"]}


def test_a_short_secret_is_masked_only_where_it_stands_alone():
    assert Scrubber(["cat"])("key=cat in the catalogue") == f"key={MASK} in the catalogue"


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
