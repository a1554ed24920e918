"""Finds a collection's secrets, so that they can be kept out of the few texts that are imported."""

import re
from collections.abc import Iterator
from typing import Any

from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, looks_secret, redact
from registry.importers.operations import api_key_login, as_list, as_mapping, as_text, is_credential
from registry.manifests.kinds.base import Document

VARIABLE = re.compile(r"\{\{([^{}]+)\}\}")
# Long and random, as are the keys in webhook URLs, and the ids of examples.
_TOKEN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{16})(?:[A-Za-z]*+\d){3}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"[\w+/=.~:@!$%^*-]+")
_PUBLIC_AUTH_FIELDS = {"key", "in", "username", "grant_type", "addTokenTo", "tokenType", "accessTokenUrl", "scope"}


class Secrets:
    def __init__(self, collection: Document) -> None:
        self.variables = {
            as_text(entry.get("key") or entry.get("id")): as_text(entry.get("value"))
            for entry in map(as_mapping, as_list(collection.get("variable")))
        }
        written = set(_secret_values(collection))
        values = written | {self.variables.get(name, "") for text in written for name in VARIABLE.findall(text)}
        # `Bearer abc` is quoted as `abc`. A plain word, such as the example password "password", gives nothing away.
        words = {word for value in values for word in _WORD.findall(VARIABLE.sub(" ", value))}
        known = {word for word in words if len(word) >= DISTINCTIVE_LENGTH and not re.fullmatch("[a-z]{,15}", word)}
        # Looked up by their start, since a large collection has many secrets and many texts.
        self._by_start: dict[str, list[str]] = {}
        for secret in sorted(known, key=len, reverse=True):
            self._by_start.setdefault(secret[:DISTINCTIVE_LENGTH], []).append(secret)

    def masked(self, text: str) -> str:
        for secret in self.known_in(text):
            text = text.replace(secret, "…")
        return _WORD.sub(lambda word: "…" if _TOKEN.search(word[0]) else word[0], redact(text))

    def known_in(self, text: str) -> list[str]:
        starts = dict.fromkeys(text[at : at + DISTINCTIVE_LENGTH] for at in range(len(text)))
        return [secret for start in starts for secret in self._by_start.get(start, ()) if secret in text]

    def may_be_in(self, text: str) -> bool:
        return self.masked(text) != text


def login_of(auth: Any) -> Document | None:
    kind, fields = as_text(as_mapping(auth).get("type")), _auth_fields(auth)
    if kind == "apikey":
        return api_key_login(fields.get("key", ""), "query" if fields.get("in") == "query" else "header")
    if kind == "oauth2" and fields.get("grant_type") == "client_credentials":
        return {"type": "oauth2", "config": {}}
    types = {"basic": "basic", "bearer": "bearer", "oauth2": "bearer", "jwt": "bearer"}
    return {"type": types[kind], "config": {}} if kind in types else None


def _auth_fields(auth: Any) -> dict[str, str]:
    """Version 2.0 has them as a mapping, and 2.1 as a list."""
    fields = as_mapping(auth).get(as_text(as_mapping(auth).get("type")))
    listed = {as_text(entry.get("key")): entry.get("value") for entry in map(as_mapping, as_list(fields))}
    return {name: as_text(value) for name, value in (listed or as_mapping(fields)).items()}


def _secret_values(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        name = as_text(node.get("key"))
        if node.get("type") == "secret" or is_credential(name, "header") or is_credential(name, "query"):
            yield as_text(node.get("value"))
        yield from (value for name, value in _auth_fields(node.get("auth")).items() if name not in _PUBLIC_AUTH_FIELDS)
        pairs = re.findall(r'"([^"\n]{1,64})"\s*:\s*"([^"\n]*)"', as_text(node.get("raw")))
        yield from (value for name, value in pairs if looks_secret(name))
    for child in node.values() if isinstance(node, dict) else as_list(node):
        yield from _secret_values(child)
