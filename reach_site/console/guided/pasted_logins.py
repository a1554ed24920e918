"""Finds the secrets in a pasted request, and the credential that would send the same."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reach_base.redaction.secrets import in_words, looks_secret
from reach_base.text.curl import CurlRequest
from registry.importers.operations import api_key_login, is_credential
from registry.manifests.kinds.base import Document

_PLACEHOLDER = re.compile(
    r"|\$\{?[A-Z_][A-Z0-9_]*\}?|\$env:\w+|%\w+%|<.*>|\{.*\}|\[.*\]|[x*.…]{3,}|(?i:your[-_ ][a-z_ -]+)"
    r"|([A-Z]+_)*(KEY|TOKEN|SECRET|PASSWORD)"
)
_SCHEME = re.compile(r"((?:bearer|basic|token) +)(.+)", re.IGNORECASE)
_USER_NAME = re.compile(r"([A-Z]?[a-z]{1,15}[._\\-]?){1,3}\d{0,3}|[\w.+-]+@[\w.-]+(/token)?")
# What services ask for as the password when the key is the user's name.
_FILLER = re.compile(r".?|api_?(token|key)|token|x-oauth-basic")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def is_placeholder(secret: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(secret))


def looks_random(text: str) -> bool:
    """As keys do, under whatever name. A UUID is far more often an id."""
    runs = re.findall(r"[A-Za-z0-9_+=-]{20,}", _UUID.sub("", text))
    return any(len(re.findall(r"\d+", run)) > 2 or len(re.findall("[a-z][A-Z]", run)) > 4 for run in runs)


def carries_secret(name: str, place: str) -> bool:
    plain_names = r"(x_)?(.*_)?(auth|authentication|pass|pw|jwt|sig|signature|session|sid)|(x_)?(app_?)?key|x_.*_key"
    is_key = bool(re.fullmatch(plain_names, in_words(name))) and "idempotency" not in name.lower()
    return is_key or looks_secret(name) or is_credential(name, place)


def holds_secret(value: Any) -> bool:
    """Whether a field at any depth is named like a secret, or a text starts like a login."""
    if isinstance(value, dict):
        return any(carries_secret(name, "query") or holds_secret(item) for name, item in value.items())
    if isinstance(value, list):
        return any(map(holds_secret, value))
    return isinstance(value, str) and bool(_SCHEME.match(value))


def logins_in(request: CurlRequest) -> Iterator[tuple[str, Document]]:
    """Each with the name that it came under, the likeliest first."""
    for name, value in request.headers:
        if name.lower() == "authorization":
            yield name, _authorization(value)
    if request.user is not None:
        yield "--user", _basic(request.user)
    for place, pairs in (("header", request.headers), ("query", request.query)):
        for name, value in pairs:
            if re.search("^authorization$|cookie|[cx]srf", name.lower()):
                continue
            if place == "header" and (schemed := _SCHEME.match(value)):
                yield name, _prefixed(schemed[1], schemed[2], name)
            elif carries_secret(name, place):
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
    may_be_key = not _USER_NAME.fullmatch(name) or looks_random(name) or _UUID.search(name)
    is_key = colon and _FILLER.fullmatch(password)
    if may_be_key and not is_key and (is_placeholder(name) or is_placeholder(password)):
        return {"type": "basic", "config": {}, "secret": ""}
    if may_be_key or is_key:
        encoded = base64.b64encode(f"{name}:{password}".encode()).decode()
        return _prefixed("Basic ", "" if is_placeholder(name) else encoded)
    return {"type": "basic", "config": {"username": name}, "secret": password}


def _prefixed(prefix: str, secret: str, header: str = "Authorization") -> Document:
    login = api_key_login(header, "header")
    return login | {"config": login["config"] | ({"prefix": prefix} if prefix else {}), "secret": secret}
