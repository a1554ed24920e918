"""Reads follow redirects within the service's origin. Nothing else follows any."""

from dataclasses import replace
from http import HTTPStatus
from urllib.parse import unquote_plus, urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from registry.adapters.errors import ServiceFault
from registry.adapters.http.logins import Presented
from registry.adapters.http.paths import encode_literal
from registry.adapters.http.requests import with_query
from registry.adapters.http.sessions import turns_away
from registry.adapters.http.values import url_pair

MAX_REDIRECTS = 5

_REDIRECTS = (301, 302, 303, 307, 308)


class Elsewhere(Exception):
    """A link leads where the credential may not go."""


def send_write(transport: HttpTransport, request: Request, deadline: Deadline, credential: Presented) -> Response:
    # A site shows that a session has lapsed by a redirect or a 403, after which no write may be resent. So ask first.
    if credential.session:
        credential.session.confirm(transport, deadline, credential.certificate)
    response = transport.send(credential.signed(request), deadline, credential.certificate)
    if response.status in _REDIRECTS:
        raise _not_followed(response, "a write follows no redirect")
    return response


def send_read(transport: HttpTransport, request: Request, deadline: Deadline, credential: Presented) -> Response:
    for _ in range(MAX_REDIRECTS + 1):
        response = transport.send(credential.signed(request), deadline, credential.certificate, read_only=True)
        if credential.session and turns_away(response):
            credential.session.confirm(transport, deadline, credential.certificate)
        if response.status not in _REDIRECTS:
            return response
        request = _redirected(request, response, transport.route.origin, credential)
    raise _not_followed(response, f"a read follows at most {MAX_REDIRECTS} redirects")


def linked_target(link: bytes, request: Request, origin: Origin, credential: Presented) -> str:
    """Where a link in the reply to this request leads, with the credential's query. Raises `Elsewhere`."""
    try:
        url = urljoin(f"{origin}{request.target}", link.decode().replace(" ", "%20"))
    except ValueError:
        url = ""
    if not link or url_problem(url):
        raise Elsewhere("it names no address that may be used")
    if (destination := Origin.of(url)) != origin:
        raise Elsewhere(f"it leads to another origin, {destination}")
    parts = urlsplit(url)
    pairs = [
        encode_literal(pair)
        for pair in parts.query.split("&")
        if pair and unquote_plus(pair.partition("=")[0]) not in credential.query
    ]
    pairs += [url_pair(name, key) for name, key in credential.query.items()]
    return with_query(encode_literal(parts.path or "/"), pairs)


def _redirected(request: Request, response: Response, origin: Origin, credential: Presented) -> Request:
    try:
        # Servers put raw UTF-8 there, and headers are read as Latin-1.
        target = linked_target(response.headers.get("location", "").encode("latin-1"), request, origin, credential)
    except Elsewhere as cause:
        raise _not_followed(response, str(cause)) from None
    # Browsers turn a POST into a GET on 301 and 302 as well, which would drop a search's parameters.
    if response.status == HTTPStatus.SEE_OTHER and request.method != "HEAD":
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
        return Request("GET", target, headers)
    return replace(request, target=target)


def _not_followed(response: Response, reason: str) -> ServiceFault:
    message = f"The service redirected with HTTP {response.status}, and {reason}."
    return ServiceFault(message, code="redirect_not_followed", transient=False, status=response.status)
