"""The credential that an import suggests."""

import pytest

from tests.support.descriptions import openapi, operation, previewed

pytestmark = pytest.mark.usefixtures("store")

BEARER = {"type": "bearer", "config": {}}


def key(prefix="", name="Authorization"):
    return {"type": "api_key", "config": {"location": "header", "name": name} | ({"prefix": prefix} if prefix else {})}


def header(description="", name="Authorization"):
    return {"type": "apiKey", "in": "header", "name": name, "description": description}


@pytest.mark.parametrize(
    ("schemes", "expected"),
    [
        ({"a": header('Tokens must be prepended with "token" followed by a space.')}, key("token ")),
        ({"a": header('Needs the prefix "Token"')}, key("Token ")),
        ({"a": header("Send `Authorization: SSWS {key}`.")}, key("SSWS ")),
        ({"a": header("In the form 'ApiKey <your key>'")}, key("ApiKey ")),
        ({"a": header("Type 'Bearer' followed by a space and the token")}, BEARER),
        ({"a": header("A JWT.")}, BEARER),
        ({"BearerToken": header()}, BEARER),
        ({"a": header("The JWT alone, without Bearer.")}, key()),
        ({"a": header("Authorization: send your key.")}, key()),
        ({"a": header('Keys have the prefix "sk".', "X-Key")}, key(name="X-Key")),
        ({"a": header("Bearer <token>", "X-Auth")}, key("Bearer ", "X-Auth")),
        ({"a": header(name="Sudo"), "b": header(name="X-OTP"), "c": header(name="X-Key")}, key(name="X-Key")),
        ({"a": {"type": "http", "scheme": "Token"}}, key("Token ")),
        ({"a": {"type": "http", "scheme": "digest"}}, None),
    ],
)
def test_a_key_gets_the_prefix_that_its_description_gives(schemes, expected):
    described = openapi({"/x": {"get": operation("act")}}, components={"securitySchemes": schemes})
    assert previewed(described).credential == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Token hush", key("Token ")),
        ("Zoho-oauthtoken {{token}}", key("Zoho-oauthtoken ")),
        ("Bearer {{token}}", BEARER),
        ("hush and more", key()),
    ],
)
def test_a_collections_key_keeps_its_prefix_and_nothing_of_its_secret(value, expected):
    in_header = {"header": [{"key": "Authorization", "value": value}]}
    in_auth = {"auth": {"type": "apikey", "apikey": {"key": "Authorization", "value": value}}}
    for login in (in_header, in_auth):
        collection = {"info": {"name": "Depot"}, "item": [{"name": "Act", "request": {"url": "{{base}}/x"} | login}]}
        assert previewed(collection).credential == expected
