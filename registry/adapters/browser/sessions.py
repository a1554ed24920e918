"""Turns a site's cookies and local storage into a token, which the gateway stores encrypted, and back."""

import base64
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from reach_base import exact_json
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, in_words, looks_secret
from registry.adapters.errors import NoToken

# A site need not say when its session ends, and may not show it on the page that a call opens.
SESSION_SECONDS = 3600
MAX_TOKEN_LENGTH = 128 * 1024


def token_of(state: Mapping[str, Any]) -> str:
    token = base64.b64encode(exact_json.dumps(state)).decode()
    if len(token) > MAX_TOKEN_LENGTH:
        raise NoToken("The site's cookies and local storage are too large to keep.", transient=False)
    return token


def state_of(token: str) -> dict[str, Any]:
    state = exact_json.loads(base64.b64decode(token))
    return state | {"cookies": [each | {"expires": float(each["expires"])} for each in state["cookies"]]}


@lru_cache(maxsize=256)
def secrets_in(token: str) -> list[str]:
    state = state_of(token)
    return secret_values([*state["cookies"], *(item for each in state["origins"] for item in each["localStorage"])])


def secret_values(items: Iterable[Mapping[str, Any]]) -> list[str]:
    """Pick the values that look like session secrets. Masking all, such as a time zone, would spoil results."""
    long_enough = [item for item in items if len(item["value"]) >= DISTINCTIVE_LENGTH]
    return [item["value"] for item in long_enough if item.get("httpOnly") or _names_a_session(item["name"])]


def secrets_set_by(lines: Iterable[str]) -> list[str]:
    """Pick the session secrets out of Set-Cookie lines."""
    cookies = []
    for line in lines:
        pair, *attributes = (part.strip() for part in line.split(";"))
        name, _, value = pair.partition("=")
        cookies.append({"name": name, "value": value.strip('"'), "httpOnly": "httponly" in map(str.lower, attributes)})
    return secret_values(cookies)


def _names_a_session(name: str) -> bool:
    return looks_secret(name) or any(word in in_words(name) for word in ("sess", "sid", "auth", "token", "jwt"))
