"""Finds the secrets in a pasted request, and the credential that would send the same."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from reach_base.curl import CurlRequest
from reach_base.redaction import in_words, looks_secret
from registry.importers.operations import api_key_login, is_credential
from registry.kinds.base import Document

_PLACEHOLDER = re.compile(
    r"|\$\{?[A-Z_][A-Z0-9_]*\}?|\$env:\w+|%\w+%|<.*>|\{.*\}|\[.*\]|[x*.…]{3,}|(?i:your[-_ ][a-z_ -]+)"
    r"|([A-Z]+_)*(KEY|TOKEN|SECRET|PASSWORD)"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def is_placeholder(secret: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(secret))


def looks_random(text: str) -> bool:
    """As keys do, under whatever name. A UUID is far more often an id."""
    runs = re.findall(r"[A-Za-z0-9_+=-]{20,}", _UUID.sub("", text))
    return any(len(re.findall(r"\d+", run)) > 2 or len(re.findall("[a-z][A-Z]", run)) > 4 for run in runs)


def carries_secret(name: str, place: str) -> bool:
    plain_names = r"(x_)?(.*_)?(auth|jwt|sig|signature|session|sid)|(x_)?(app_?)?key|x_.*_key"
    is_key = bool(re.fullmatch(plain_names, in_words(name))) and "idempotency" not in name.lower()
    return is_key or looks_secret(name) or is_credential(name, place)


def logins_in(request: CurlRequest) -> Iterator[tuple[str, Document]]:
    """Each with the name that it came under, the likeliest first."""
    for name, value in request.headers:
        if name.lower() == "authorization":
            yield name, _authorization(value)
    if request.user is not None:
        yield "--user", _basic(request.user)
    for place, pairs in (("header", request.headers), ("query", request.query)):
        for name, value in pairs:
            if carries_secret(name, place) and not re.search("^authorization$|cookie|[cx]srf", name.lower()):
                yield name, api_key_login(name, place) | {"secret": value}


def _authorization(value: str) -> Document:
    scheme, _, secret = value.partition(" ")
    if scheme.lower() == "bearer":
        return {"type": "bearer", "config": {}, "secret": secret.strip()}
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return _basic(base64.b64decode(secret.strip(), validate=True).decode())
    return _prefixed(f"{scheme} ", secret.strip()) if secret and scheme.isalpha() else _prefixed("", value)


def _basic(user: str) -> Document:
    name, colon, password = user.partition(":")
    # Some services take the key as the user's name, which is not stored as a secret.
    if (colon and len(password) < 2) or looks_random(name) or _UUID.search(name):
        encoded = base64.b64encode(f"{name}:{password}".encode()).decode()
        return _prefixed("Basic ", "" if is_placeholder(name) else encoded)
    return {"type": "basic", "config": {"username": name}, "secret": password}


def _prefixed(prefix: str, secret: str) -> Document:
    login = api_key_login("Authorization", "header")
    return login | {"config": login["config"] | ({"prefix": prefix} if prefix else {}), "secret": secret}
