"""Follows redirects: a read's within the service's origin, and a write's only to read its result after a 303."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import unquote_plus, urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from registry.adapters.errors import ServiceFault, unusable
from registry.adapters.http.authentication import NO_CREDENTIAL, RequestAuth, looks_logged_out
from registry.adapters.http.endpoint import encode_literal, is_method_override
from registry.adapters.http.requests import url_pair, with_query

MAX_REDIRECTS = 5

REDIRECTS = (301, 302, 303, 307, 308)
_LOGIN_PATH = re.compile(r"(?i)[/_-]((log|sign)[-_]?(in|on)|sso)\b|/(auth|authorize|authenticate|sessions?/new)/?$")
_PASSWORD_FIELD = re.compile(rb"""(?i)<input\b[^<>]*\btype\s*=\s*["']?password""")


# Is given a read and its redirect to another origin, and fetches what is there.
Elsewhere = Callable[[Request, Response], Awaitable[Response]]


class ForeignLink(Exception):
    """A link leads where the credential may not go."""


async def send_write(
    transport: HttpTransport, request: Request, deadline: Deadline, credential: RequestAuth, *, allow_303: bool
) -> Response:
    """Send a write once. A redirect raises, except that `allow_303` returns one for `read_location`."""
    # A site shows that a session has lapsed by a redirect or a 403, after which no write may be resent. So ask first.
    if credential.session:
        await credential.session.confirm(transport, deadline, credential.certificate)
    response = await _send(transport, request, deadline, credential, read_only=False)
    # Where a GET is the write, a GET of the location might be another.
    sees_other = allow_303 and response.status == HTTPStatus.SEE_OTHER and request.method not in ("GET", "HEAD")
    if response.status in REDIRECTS and not sees_other:
        raise not_followed(response, "a write follows no redirect")
    return response


async def read_location(
    transport: HttpTransport, write: Request, see_other: Response, deadline: Deadline, credential: RequestAuth
) -> Response:
    """Fetch the result of a write that was answered 303, unless the location turns out to be a login page."""
    request = _redirected(write, see_other, transport.route.origin, credential)
    request, response = await _follow(transport, request, deadline, credential)
    if await inline_or_thread(is_login_page, request, response):
        raise unusable("The location is a login page.", status=see_other.status)
    if credential.session:
        await credential.session.confirm(transport, deadline, credential.certificate)
    return response


def is_login_page(request: Request, response: Response) -> bool:
    return response.holds(_PASSWORD_FIELD) or bool(_LOGIN_PATH.search(request.target.partition("?")[0]))


async def send_read(
    transport: HttpTransport,
    request: Request,
    deadline: Deadline,
    credential: RequestAuth,
    elsewhere: Elsewhere | None = None,
) -> Response:
    return (await _follow(transport, request, deadline, credential, elsewhere))[1]


async def _follow(
    transport: HttpTransport,
    request: Request,
    deadline: Deadline,
    credential: RequestAuth,
    elsewhere: Elsewhere | None = None,
) -> tuple[Request, Response]:
    """Send a read and follow its redirects. Returns the last request and its response."""
    for _ in range(MAX_REDIRECTS + 1):
        response = await _send(transport, request, deadline, credential, read_only=True)
        suspect = await inline_or_thread(looks_logged_out, response) if credential.session else False
        if credential.session and suspect:
            await credential.session.confirm(transport, deadline, credential.certificate)
        if response.status not in REDIRECTS:
            return request, response
        if elsewhere and own_location(response.headers.get("location", ""), request, transport.route.origin) is None:
            return request, await elsewhere(request, response)
        request = _redirected(request, response, transport.route.origin, credential)
    raise not_followed(response, f"a read follows at most {MAX_REDIRECTS} redirects")


async def _send(
    transport: HttpTransport, request: Request, deadline: Deadline, credential: RequestAuth, *, read_only: bool
) -> Response:
    signed = await inline_or_thread(credential.signed, request) if credential.signing else request
    return await transport.send_async(signed, deadline, credential.certificate, read_only=read_only)


def linked_target(link: bytes, request: Request, origin: Origin, credential: RequestAuth) -> str:
    """Resolve a link in the response to a request, and add the credential's query. Raises `ForeignLink`."""
    try:
        url = urljoin(f"{origin}{request.target}", link.decode().replace(" ", "%20"))
    except ValueError:
        url = ""
    if not link or url_problem(url):
        raise ForeignLink("it names no address that may be used")
    if (destination := Origin.of(url)) != origin:
        raise ForeignLink(f"it leads to another origin, {destination}")
    parts = urlsplit(url)
    pairs = [
        encode_literal(pair)
        for pair in parts.query.split("&")
        if pair and unquote_plus(pair.partition("=")[0]) not in credential.query
    ]
    pairs += [url_pair(name, key) for name, key in credential.query.items()]
    return with_query(encode_literal(parts.path or "/"), pairs)


def own_location(location: str, request: Request, origin: Origin) -> str | None:
    """Resolve a header's URL to a path and query, or None unless it is on this origin."""
    try:
        return linked_target(location.encode("latin-1"), request, origin, NO_CREDENTIAL)
    except ForeignLink:
        return None


def at_location(request: Request, target: str) -> Request:
    """Build the GET that reads what a request has led to."""
    headers = {name: value for name, value in request.headers.items() if not _is_about_the_post(name)}
    return replace(request, method="GET", target=target, headers=headers, body=None)


def _redirected(request: Request, response: Response, origin: Origin, credential: RequestAuth) -> Request:
    try:
        # Servers put raw UTF-8 there, and headers are read as Latin-1.
        target = linked_target(response.headers.get("location", "").encode("latin-1"), request, origin, credential)
    except ForeignLink as cause:
        raise not_followed(response, str(cause)) from None
    # Browsers turn a POST into a GET on 301 and 302 as well, which would drop a search's parameters.
    if response.status == HTTPStatus.SEE_OTHER and request.method != "HEAD":
        return at_location(request, target)
    return replace(request, target=target)


def _is_about_the_post(header: str) -> bool:
    return header.lower().startswith(("content-", "if-", "idempotency-key")) or is_method_override(header)


def not_followed(response: Response, reason: str) -> ServiceFault:
    message = f"The service redirected with HTTP {response.status}, and {reason}."
    return ServiceFault(message, code="redirect_not_followed", transient=False, status=response.status)
