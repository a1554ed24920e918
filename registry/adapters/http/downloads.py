"""Fetches what a read was redirected to on another origin, such as a signed URL, with nothing of the service's.

No credential, fixed header, trace header or client certificate goes there, also if a later redirect leads back.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import quote, unquote_plus, urljoin, urlsplit

from reach_base.addresses import Privacy, privacy_of, url_problem
from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.http.messages import Origin, Request, RequestNotSent, Response
from reach_base.http.transport import HttpTransport
from reach_base.redaction.secrets import Scrubber
from registry.adapters.http.authentication import RequestAuth
from registry.adapters.http.endpoint import READ_METHODS
from registry.adapters.http.redirects import MAX_REDIRECTS, REDIRECTS, is_login_page, not_followed
from registry.adapters.http.reply_headers import header_text

# They say what is wanted, and nothing about who wants it.
_PASSED_ON = ("accept", "range")
_MOVED_FOR_GOOD = (HTTPStatus.MOVED_PERMANENTLY, HTTPStatus.PERMANENT_REDIRECT)
# A signature covers the URL as it was written, so only what HTTP cannot carry is escaped.
_LEFT_AS_IT_IS = "".join(map(chr, range(0x21, 0x7F)))


async def fetch_elsewhere(
    origin: Origin,
    transport_to: Callable[[str, Privacy], HttpTransport],
    deadline: Deadline,
    credential: RequestAuth,
    asked: Request,
    redirect: Response,
) -> Response:
    """Follow a redirect that leaves the service's origin."""
    method = "GET" if redirect.status == HTTPStatus.SEE_OTHER and asked.method != "HEAD" else asked.method
    if method not in READ_METHODS:
        raise not_followed(redirect, f"a {method} is not sent on to another origin")
    headers = {name: value for name, value in asked.headers.items() if name.lower() in _PASSED_ON}
    url, response = f"{origin}{asked.target}", redirect
    own_target = _target(_without_key(url, credential))
    for _ in range(MAX_REDIRECTS):
        url = await inline_or_thread(next_url, url, response, credential)
        request = replace(asked, method=method, target=_target(url), headers=headers, body=None)
        # A service that has moved would answer a stranger, perhaps with only its public records.
        if redirect.status in _MOVED_FOR_GOOD or (credential.secrets and request.target == own_target):
            raise not_followed(redirect, f"it seems to have moved to another origin, {Origin.of(url)}")
        try:
            # Or any public server could have the gateway read from the network that it stands in.
            with closing(transport_to(url, privacy_of(response.address))) as transport:
                response = await transport.send_async(request, deadline, read_only=True)
        except RequestNotSent as error:
            if error.permanent:  # It says nothing about the service's health.
                raise not_followed(response, f"its location cannot be used. {str(error).removesuffix('.')}") from None
            raise
        if response.status not in REDIRECTS:
            return await inline_or_thread(_checked, redirect, url, request, response)
    raise not_followed(response, f"a read follows at most {MAX_REDIRECTS} redirects")


def next_url(url: str, response: Response, credential: RequestAuth) -> str:
    """Resolve a redirect's location. Raises `ServiceFault` for one that may not be fetched."""
    location = quote(header_text(response.headers.get("location", "")), safe=_LEFT_AS_IT_IS)
    try:
        following = urljoin(url, location).partition("#")[0]
    except ValueError:
        following = ""
    if not location or url_problem(following):
        raise not_followed(response, "it names no address that may be used")
    if (urlsplit(url).scheme, urlsplit(following).scheme) == ("https", "http"):
        raise not_followed(response, "it leads from https to plain http")
    following = _without_key(following, credential)
    if Scrubber(credential.secrets)(following) != following:
        raise not_followed(response, "its location would take the credential to another origin")
    return following


def _without_key(url: str, credential: RequestAuth) -> str:
    """Drop the credential's own pair from a query. A signed URL's `token` of the same name stays."""
    path, _, query = url.partition("?")
    pairs = ((pair, *map(unquote_plus, pair.partition("=")[::2])) for pair in query.split("&"))
    kept = "&".join(pair for pair, name, value in pairs if credential.query.get(name) != value)
    return f"{path}?{kept}" if kept else path


def _target(url: str) -> str:
    parts = urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _checked(redirect: Response, url: str, request: Request, answer: Response) -> Response:
    """Keep a stranger's refusal from counting against the credential, and its login page from being the result."""
    is_page = "html" in answer.headers.get("content-type", "").lower()
    if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or (is_page and is_login_page(request, answer)):
        raise not_followed(redirect, f"{Origin.of(url)} wants a login (HTTP {answer.status}), which is not sent there")
    return answer
