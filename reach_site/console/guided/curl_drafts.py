"""Makes a draft of an HTTP tool, and its credential, from a pasted curl command.

The command's values become test values, never part of the definition. Whatever may be a secret is left out of both.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.problems import InvalidInput, invalid, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, in_words, looks_secret, redact
from reach_base.schemas.inference import infer_schema
from reach_base.text.curl import CurlRequest, Pairs
from registry.adapters.http.endpoint import READ_METHODS, header_name_problem
from registry.importers.operations import is_credential
from registry.importers.paging import paging_in_words, paging_rule
from registry.importers.readers.security import api_key_credential
from registry.importers.sources import bare_type, is_json
from registry.manifests.kinds.base import Document

_FROM_A_BROWSER = re.compile(
    "sec-.*|user-agent|referer|origin|accept-language|cache-control|pragma|priority|dnt|if-.*|x-requested-with"
    "|upgrade-insecure-requests|authority|content-type|.*request-id"
)
# Any other header may hold a secret, under a name that nobody can foresee.
_FIXED_HEADER = re.compile("accept|prefer|(.*-)?version")
_NAMED_SEGMENT = re.compile(r"\{+([\w-]+)\}+|:(\w+)|<([\w-]+)>|\$\{?([A-Z_]+)\}?")
_VERSION = re.compile(r"v\d[\w.]{0,9}|\d\.\d|[a-z]+\d|\d{4}-\d\d")
# A bare number or a date is a version only where an API's path begins: /2/tweets, /rest/api/3/issue.
_BARE_VERSION = re.compile(r"\d{1,2}(\.\d{1,2}){0,2}|\d{4}-\d\d-\d\d")
_BEFORE_VERSION = re.compile(r"|([\w-]*[-_]|rest|web)?apis?|rest|v|ver|version", re.IGNORECASE)
# What follows an id and says what is wanted of it: a format, or a verb as in /jobs/7:cancel.
_SUFFIX = re.compile(
    r"(?<=.)(\.(json[lp]?|xml|csv|tsv|txt|html?|ya?ml|pdf|xlsx?|docx?|png|jpe?g|zip|ics|rss|atom|diff|patch)|:[a-z][A-Za-z]+)$"
)
# Short and with no leading zero, since a longer one is an id or a phone number.
_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,5})(\.[0-9]{1,9})?")
_PLACEHOLDER = re.compile(
    r"|\$\{?[A-Z_][A-Z0-9_]*\}?|\$env:\w+|%\w+%|<.*>|\{.*\}|\[.*\]|[x*.…]{3,}|(?i:your[-_ ][a-z_ -]+)"
    r"|([A-Z]+_)*(KEY|TOKEN|SECRET|PASSWORD)"
)
_SCHEME = re.compile(r"((?:bearer|basic|token) +)(.+)", re.IGNORECASE)
_USER_NAME = re.compile(r"([A-Z]?[a-z]{1,15}[._\\-]?){1,3}\d{0,3}|[\w.+-]+@[\w.-]+(/token)?")
# What services ask for as the password when the key is the user's name.
_FILLER = re.compile(r".?|api_?(token|key)|token|x-oauth-basic")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Pasted:
    """The endpoint, parameters, test values and credential of a curl request, with notes on what was left out."""

    def __init__(self, request: CurlRequest, base_path: str = "") -> None:
        """`base_path` is the part of the request's path that belongs to the service. Raises `InvalidInput`."""
        self.notes: list[str] = []
        self.examples: dict[str, str] = {}
        self.schema: Document = {"type": "object", "properties": {}}
        self.endpoint: Document = {"method": request.method}
        credentials = list(credentials_in(request))
        self.credential = credentials[0][1] if credentials else None
        self._secrets = [
            credential["secret"] for _name, credential in credentials if len(credential["secret"]) >= DISTINCTIVE_LENGTH
        ]
        self._default_place = "query" if request.method in (*READ_METHODS, "DELETE") else "body"
        self._read_path(request.path.removeprefix(base_path) or "/", base_path.rpartition("/")[2])
        self._read_fields([pair for pair in request.query if not carries_secret(pair[0], "query")], "query")
        self._read_body(request)
        dropped = [*self._read_headers(request.headers), *(name for name, _credential in credentials[1:])]
        self._note_omissions(request, dropped)
        if rule := paging_rule(self.endpoint, self.schema, None, ()):
            self.endpoint["pages"] = rule
            self.notes.append(_("It seems to be a list. Its pages are followed %s.") % paging_in_words(self.endpoint))

    def _read_path(self, path: str, before: str) -> None:
        """Turn the ids in a path into parameters. `before` is the last segment of the service's own path."""
        segments = [before, *path.split("/")[1:]]
        for at, whole in enumerate(map(unquote, segments[1:]), 1):
            suffix = found[0] if (found := _SUFFIX.search(whole)) and "@" not in whole else ""
            segment = whole.removesuffix(suffix)
            named = _NAMED_SEGMENT.fullmatch(segment)
            is_id = re.search(r"[\d@]", segment) and not _is_version(segment, segments, at)
            if named or is_id or self._may_be_secret(segment):
                wanted = named[named.lastindex or 0] if named else f"{_singular(segments[at - 1])}_id".lstrip("_")
                name = self._add(wanted, {"type": "string"}, None if named else segment, "path")
                self.schema.setdefault("required", []).append(name)
                segments[at] = f"{{{name}}}{suffix}"
        self.endpoint["path"] = "/".join(["", *segments[1:]])

    def _read_fields(self, pairs: Pairs, place: str) -> None:
        grouped: dict[str, list[str]] = {}
        for name, text in pairs:
            grouped.setdefault(name, []).append(text)
        for name, texts in grouped.items():
            is_id = re.search(r"(^|_)(id|code|no|zip)s?$|[a-z]Ids?$", name)
            typed = not is_id and all(map(_LITERAL.fullmatch, texts))
            values = [exact_json.loads(text) for text in texts] if typed else texts
            value = values if len(values) > 1 or name.endswith("[]") else values[0]
            self._add(name, infer_schema(value, nullable=False), value, place)

    def _read_body(self, request: CurlRequest) -> None:
        stated = next((value for name, value in request.headers if name.lower() == "content-type"), "")
        if request.parts:
            self.endpoint["body_format"] = "multipart"
            self._read_fields([(name, text) for name, text in request.parts if text is not None], "body")
            for name in (name for name, text in request.parts if text is None):
                self._add(name, {"type": "string", "description": "A file, in base64."}, None, "file")
        elif not request.body:
            return
        elif is_json(stated) or (not stated and request.body.lstrip().startswith(("{", "["))):
            self._read_json(request.body)
        elif bare_type(stated) in ("", "application/x-www-form-urlencoded") and "=" in request.body:
            self.endpoint["body_format"] = "form"
            self._read_fields(parse_qsl(request.body, keep_blank_values=True), "body")
        elif bare_type(stated).startswith("multipart/"):
            self.endpoint["body_format"] = "multipart"
            self.notes.append(_("The multipart body was not read. Add its fields as parameters."))
        else:
            self.endpoint["body_format"] = "text"
            self._add("body", {"type": "string"}, None, "whole_body")
        if bare_type(stated) not in ("", "application/json") and self.endpoint.get("body_format", "text") == "text":
            self.endpoint["headers"] = {"Content-Type": stated}

    def _read_json(self, text: str) -> None:
        try:
            body = exact_json.loads_strict(text)
        except InvalidInput:
            raise invalid("has a body that is not valid JSON") from None
        fields, place = (body, "body") if isinstance(body, dict) else ({"body": body}, "whole_body")
        for name, value in fields.items():
            self._add(name, infer_schema(value, nullable=False), value, place)

    def _read_headers(self, headers: Pairs) -> list[str]:
        """Turn headers into fixed values or parameters. Returns the names of those dropped as possible secrets."""
        dropped = []
        for key, (name, value) in {pair[0].lower(): pair for pair in headers}.items():
            if _FROM_A_BROWSER.fullmatch(key) or header_name_problem(name) or (key == "accept" and "*/*" in value):
                continue
            if re.search("[cx]srf", key):
                dropped.append(name)
            elif holds_secret(value) or carries_secret(name, "header"):
                continue
            elif self._may_be_secret(value):
                dropped.append(name)
            elif _FIXED_HEADER.fullmatch(key):
                self.endpoint.setdefault("headers", {})[name] = value
            elif header_name_problem(name, for_parameter=True):
                dropped.append(name)
            else:
                self._add(name, {"type": "string"}, None, "header")
                text = _("The header %s is now a parameter, without its value. If that is no secret, make it fixed.")
                self.notes.append(text % printable(name))
        return dropped

    def _add(self, wanted: str, rule: Document, example: Any, place: str) -> str:
        """Add a parameter under a free name, and return that name."""
        name = re.sub(r"[^\w.-]+", "_", wanted).strip("_") or place
        while name in self.schema["properties"]:
            name = f"{place}_{name}"
        self.schema["properties"][name] = rule
        if place != "path" and (place != self._default_place or name != wanted):
            renamed = {"name": wanted} if name != wanted and place != "whole_body" else {}
            self.endpoint.setdefault("params", {})[name] = {"in": place, **renamed}
        field = {wanted: example}
        if redact(field) != field or holds_secret(field) or self._may_be_secret(exact_json.as_text(example)):
            self.notes.append(_("The value of %s may be a secret, and was not kept.") % printable(name))
        elif example is not None:
            self.examples[name] = exact_json.as_text(example)
        return name

    def _may_be_secret(self, text: str) -> bool:
        return looks_random(text) or any(secret in text for secret in self._secrets if not is_placeholder(secret))

    def _note_omissions(self, request: CurlRequest, dropped: list[str]) -> None:
        if "cookie" in request.unused or any(name.lower() == "cookie" for name, _value in request.headers):
            self.notes.append(_("Cookies were dropped: a browser's login expires. Ask the service for an API key."))
        if dropped:
            text = _("These may hold secrets and were dropped, as a call uses one credential: %s.")
            self.notes.append(text % ", ".join(map(printable, dropped)))
        if request.names_file:
            self.notes.append(_("The command names a file, which was not read. Add its fields as parameters."))
        if unused := [f"--{name}" for name in request.unused if name != "cookie"]:
            self.notes.append(_("These options were left out: %s.") % ", ".join(unused))


def _is_version(segment: str, segments: list[str], at: int) -> bool:
    leads_on = any(segments[at + 1 :]) and _BEFORE_VERSION.fullmatch(segments[at - 1])
    return bool(_VERSION.fullmatch(segment) or (leads_on and _BARE_VERSION.fullmatch(segment)))


def _singular(collection: str) -> str:
    """Return the singular of `orders`, `categories` or `addresses`, or nothing for what is not a word."""
    if not collection.isalpha():
        return ""
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<![su])s$", "", re.sub("ies$", "y", collection))


def is_placeholder(secret: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(secret))


def looks_random(text: str) -> bool:
    """Whether a text looks like a generated key. A UUID does not count, as it is far more often an id."""
    runs = re.findall(r"[A-Za-z0-9_+=-]{20,}", _UUID.sub("", text))
    return any(len(re.findall(r"\d+", run)) > 2 or len(re.findall("[a-z][A-Z]", run)) > 4 for run in runs)


def carries_secret(name: str, place: str) -> bool:
    plain_names = r"(x_)?(.*_)?(auth|authentication|pass|pw|jwt|sig|signature|session|sid)|(x_)?(app_?)?key|x_.*_key"
    is_key = bool(re.fullmatch(plain_names, in_words(name))) and "idempotency" not in name.lower()
    return is_key or looks_secret(name) or is_credential(name, place)


def holds_secret(value: Any) -> bool:
    """Whether a field at any depth is named like a secret, or a text starts like an Authorization header."""
    if isinstance(value, dict):
        return any(carries_secret(name, "query") or holds_secret(item) for name, item in value.items())
    if isinstance(value, list):
        return any(map(holds_secret, value))
    return isinstance(value, str) and bool(_SCHEME.match(value))


def credentials_in(request: CurlRequest) -> Iterator[tuple[str, Document]]:
    """Yield each credential in a request with the name that it came under, the likeliest first."""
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
                yield name, api_key_credential(name, place) | {"secret": value}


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
    credential = api_key_credential(header, "header")
    return credential | {"config": credential["config"] | ({"prefix": prefix} if prefix else {}), "secret": secret}
