"""Gets a description's bytes, from a file or a URL, and hands them to the reader for their format."""

import codecs
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from audit.entries import record_change
from reach_base import exact_json, exact_yaml
from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.errors import TransportError
from reach_base.http.messages import Origin, Request
from reach_base.http.transport import HttpTransport
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any
from registry.adapters.errors import ServiceFault
from registry.adapters.http.logins import present
from registry.adapters.http.paths import encode_literal
from registry.adapters.http.redirects import send_read
from registry.author import Author
from registry.importers.openapi.reader import read_openapi
from registry.importers.operations import Description, as_mapping, as_text
from registry.importers.postman.reader import read_postman
from registry.models import Service
from registry.proposals.scope import may_fetch

# Frameworks build a large description on request, which can take them tens of seconds.
FETCH_SECONDS = 60

_SUPPORTED = "OpenAPI 2.0, 3.0 and 3.1 and Postman collections 2.0 and 2.1 can be imported"
_LOOKS = {
    "a WSDL file": rb"(?is)\s*<.*(schemas\.xmlsoap\.org/wsdl|w3\.org/ns/wsdl)",
    "an HTML page, such as a login or the documentation's viewer": rb"(?is)\s*(?=<).*<(!doctype html|html|body|head)",
    "an XML file": rb"\s*<[?!\w]",
    "a compressed archive or an Office file": rb"PK\x03\x04|\x1f\x8b",
    "a PDF file": rb"%PDF",
    "a RAML file": rb"#%RAML",
}
_TELLING_FIELDS = {
    "asyncapi": "an AsyncAPI description",
    "swaggerVersion": "Swagger 1",
    "requests": "a Postman 1 collection, to be exported again as 2.1",
    "_postman_variable_scope": "a Postman environment",
    "__export_format": "an Insomnia export",
    "log": "a HAR recording",
    "capabilities": "a manifest, which is for `reach apply`",
    "services": "a manifest, which is for `reach apply`",
}


@dataclass(frozen=True)
class Source:
    data: bytes = field(repr=False)
    # A file's name, or a URL without its query.
    name: str
    fetched: bool = False


def read_file(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            return Source(file.read(settings.REACH_MAX_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise InvalidInput(Problem(str(path), f"cannot be read: {error.strerror}")) from None


def fetch(author: Author, url: str, service: str) -> Source:
    """No credential is sent. At the service's own address, its private CA and proxy apply."""
    if problem := url_problem(url):
        raise InvalidInput(Problem("url", problem))
    if not may_fetch(author, url):
        cause = "is not at an address that an admin has accepted for a service of yours, or that is paused or disabled"
        raise InvalidInput(Problem("url", f"{cause}; upload the file instead"))
    origin, parts = Origin.of(url), urlsplit(url)
    live = Service.objects.filter(name=service, adapter="http").first()
    config = live.config if live and Origin.of(live.config["base_url"]) == origin else {}
    target = encode_literal((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    request = Request("GET", target, {"Accept": "application/json, application/yaml, */*;q=0.8"})
    name = f"{origin}{parts.path}"
    record_change(author.name, f"import into {printable(service)}", {}, {"fetched": name})
    deadline = Deadline.after(FETCH_SECONDS)
    transport = HttpTransport(
        url,
        reply_bytes=settings.REACH_MAX_FILE_BYTES,
        max_connections=1,
        ca_cert=config.get("ca_cert"),
        proxy=config.get("proxy"),
    )
    try:
        with closing(transport):
            if author.person is None or author.is_admin:
                response = send_read(transport, request, deadline, present(None))
            else:  # A redirect could lead to a path that an owner may not fetch.
                response = transport.send(request, deadline, None, read_only=True)
    except (TransportError, ServiceFault) as error:
        raise InvalidInput(Problem(name, f"cannot be fetched. {error}")) from None
    if response.status != 200:
        hint = "; if it needs a login, download it and import the file" if response.status in (401, 403) else ""
        hint = "; give the URL that it redirects to" if 300 <= response.status < 400 else hint
        raise InvalidInput(Problem(name, f"answered HTTP {response.status}{hint}"))
    return Source(response.body, name, fetched=True)


def read_description(source: Source) -> Description:
    try:
        description = _read(_parse(source))
    except InvalidInput as error:
        raise InvalidInput(*(problem.under(f"{printable(source.name, 300)}: ") for problem in error.problems)) from None
    seen: Counter[str] = Counter()
    for operation in description.operations:
        seen[key := operation.key] += 1
        if seen[key] > 1:
            operation.repeat = seen[key]
    return description


def _parse(source: Source) -> Any:
    if len(source.data) > settings.REACH_MAX_FILE_BYTES:
        raise InvalidInput(Problem("", f"is larger than the limit of {settings.REACH_MAX_FILE_BYTES:,} bytes"))
    start = source.data[:4096].removeprefix(codecs.BOM_UTF8)
    for what, pattern in _LOOKS.items():
        if re.match(pattern, start):
            raise _unsupported(f"looks like {what}")
    if start.lstrip().startswith((b"{", b"[")) and not source.name.lower().endswith((".yaml", ".yml")):
        return exact_json.loads_strict(source.data, exact_yaml.MAX_DEPTH)
    documents = [document for document in exact_yaml.load_all(source.data) if document is not None]
    if len(documents) != 1:
        raise InvalidInput(
            Problem("", "holds several YAML documents; import one at a time" if documents else "is empty")
        )
    # Aliases can nest deeper than the text does.
    raise_if_any(exact_json.value_problems(documents[0], exact_yaml.MAX_DEPTH))
    return documents[0]


def _read(parsed: Any) -> Description:
    document = as_mapping(parsed)
    # Postman's own API wraps a collection once more.
    collection = as_mapping(document.get("collection")) or document
    if version := as_text(document.get("openapi") or document.get("swagger")):
        if not re.match(r"(2|3)$|(2\.0|3\.[01])(\.|$)", version):
            raise _unsupported(f"is OpenAPI {printable(version, 20)}")
        description = read_openapi(document, version)
    elif "info" in collection and isinstance(collection.get("item"), list):
        description = read_postman(collection)
    elif "paths" in document:
        raise InvalidInput(Problem("openapi", "is missing; it gives the version, such as 3.0.3"))
    else:
        what = next((what for name, what in _TELLING_FIELDS.items() if name in document), None)
        raise _unsupported(f"looks like {what}" if what else "is not an API description")
    if not description.operations:
        raise InvalidInput(Problem("", "describes no operations"))
    return description


def _unsupported(finding: str) -> InvalidInput:
    return InvalidInput(Problem("", f"{finding}; {_SUPPORTED}"))
