"""The few headers of a response that its caller is told: where a new record or a job is, and a record's version."""

from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import unquote_plus

from reach_base.http.messages import Origin, Request, Response
from reach_base.problems import Problem, field_path
from reach_base.redaction.secrets import looks_secret
from registry.adapters.base import Config
from registry.adapters.http.authentication import RequestAuth
from registry.adapters.http.endpoint import READ_METHODS, is_header_name
from registry.adapters.http.redirects import own_location

ALWAYS_TOLD = ("location", "etag")
# Room for a signed URL. A part of a longer value would be of no use.
MAX_VALUE_LENGTH = 8192

# Beside the first, Location names what the job is to make.
_JOB_HEADERS = ("operation-location", "location")


def told_headers(headers: Mapping[str, str], endpoint: Config, credential: RequestAuth) -> dict[str, str]:
    """Pick the headers to tell, by lower-case name."""
    names = (name for name in (*ALWAYS_TOLD, *map(str.lower, endpoint.get("reply_headers", ()))) if name in headers)
    values = ((name, headers[name]) for name in names if len(headers[name]) <= MAX_VALUE_LENGTH)
    return {name: _without_key(header_text(value), credential) for name, value in values}


def job_location(
    response: Response, request: Request, origin: Origin, credential: RequestAuth, *, read_only: bool
) -> str:
    """Give the path and query at which the response says that its job can be asked after, if that is on this origin."""
    named = next((response.headers[name] for name in _JOB_HEADERS if name in response.headers), "")
    # Every reply may have a Content-Location. Only that of a 202 is a job's, as in FHIR's exports.
    if not named and response.status == HTTPStatus.ACCEPTED:
        named = response.headers.get("content-location", "")
    target = own_location(named, request, origin) if 0 < len(named) <= MAX_VALUE_LENGTH else None
    # Where a GET is the write, each poll of its own path might be another.
    is_own_path = target and target.partition("?")[0] == request.target.partition("?")[0]
    if not target or (is_own_path and not read_only and request.method in READ_METHODS):
        return ""
    return _without_key(target, credential)


def header_text(value: str) -> str:
    """Servers put raw UTF-8 in headers, which are read as Latin-1."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value


def _without_key(url: str, credential: RequestAuth) -> str:
    """Drop the credential from a URL that repeats the request's query. Masking alone would spoil the URL."""
    if not (credential.query and "?" in url):
        return url
    path, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in credential.query]
    return f"{path}?{'&'.join(kept)}" if kept else path


def name_problems(names: Iterable[str]) -> Iterator[Problem]:
    for index, name in enumerate(names):
        if not is_header_name(name):
            yield Problem(field_path(["reply_headers", index]), "is not a valid header name")
        elif looks_secret(name) or "authenticat" in name.lower():
            yield Problem(
                field_path(["reply_headers", index]), "looks like a secret's header, which no caller is shown"
            )
