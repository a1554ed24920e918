"""Splits a request's URL into the server, a path template and query names."""

import re
from typing import Any
from urllib.parse import unquote, unquote_plus

from registry.importers.operations import Unusable, as_list, as_mapping, as_text
from registry.importers.postman.secrets import VARIABLE, Secrets
from registry.manifests.kinds.base import Document

_URL = re.compile(r"(?:([^/?#]*)://)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?")


def split_url(url: Any, secrets: Secrets) -> tuple[str, str, list[Document]]:
    """The server has no user or password, and keeps `{{variables}}` whose values are not known."""
    parts = as_mapping(url)
    text = _assembled(parts) if "host" in parts or "path" in parts else as_text(parts.get("raw", url))
    match = _URL.match(text.strip())
    if not (match and text.strip()):
        raise Unusable("has no URL")
    scheme, host, path, query = match.groups("")
    in_text = [{"key": unquote_plus(pair.partition("=")[0])} for pair in query.split("&") if pair]
    listed = [as_mapping(entry) for entry in as_list(parts.get("query"))]
    return _server(f"{scheme}://{host}" if scheme else host, secrets), _template(path, secrets), listed or in_text


def _assembled(parts: Document) -> str:
    def joined(name: str, separator: str) -> str:
        pieces = as_list(parts.get(name)) or [parts.get(name)]
        return separator.join(as_text(as_mapping(piece).get("value", piece)) for piece in pieces)

    scheme, port = as_text(parts.get("protocol")), as_text(parts.get("port"))
    query = as_text(parts.get("raw")).partition("?")[2]
    origin = (scheme and f"{scheme}://") + joined("host", ".") + (port and f":{port}")
    return f"{origin}/{joined('path', '/').lstrip('/')}?{query}"


def _server(written: str, secrets: Secrets) -> str:
    text = written
    for _ in range(3):  # A variable may be made of others.
        text = VARIABLE.sub(lambda match: secrets.variables.get(match[1]) or match[0], text)[:2000]
    scheme, host, path, _ = match.groups("") if (match := _URL.match(text)) else ("",) * 4
    if not host or "{{" in host + path or "@" in path or secrets.may_be_in(path) or secrets.known_in(host):
        return written
    # Postman's default.
    return f"{scheme or 'http'}://{host}{path}".rstrip("/")


def _template(path: str, secrets: Secrets) -> str:
    segments, hidden = [], 0
    for segment in path.split("/"):
        if secrets.may_be_in(unquote(VARIABLE.sub("", segment))) and not segment.startswith(":"):
            hidden += 1
            segment = f"{{segment_{hidden}}}"
        segments.append(re.sub(r"^:([\w-]+)", r"{\1}", VARIABLE.sub(r"{\1}", segment)))
    return "/".join(segments) or "/"
