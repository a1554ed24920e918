"""What the senders that speak HTTP share. The URL is a credential, so no error quotes any part of it."""

import re
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import unquote, urlencode, urlsplit

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin, Request, RequestNotSent, Response, TransportError
from reach_base.http.transport import HttpTransport
from reach_base.messages.base import Outcome, SendFailed, Target
from reach_base.problems import InvalidInput, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, Scrubber

REPLY_BYTES = 1024 * 1024
REASON_LENGTH = 200
# Vendors count by the minute, so that is the wait when one throttles and names none.
THROTTLED_SECONDS = 60

_OUTCOMES = {401: Outcome.LOGIN_REFUSED, 408: Outcome.UNKNOWN}
# Feishu has one code for this and for a malformed message, so only the words tell them apart.
_THROTTLING_WORDS = re.compile("(?i)too many request")


def transport_to(target: Target) -> HttpTransport:
    return HttpTransport(
        target.url,
        reply_bytes=REPLY_BYTES,
        max_connections=1,
        ca_cert=target.ca_cert or None,
        proxy=target.proxy or None,
        proxy_login=target.proxy_login,
    )


def post(
    target: Target,
    body: bytes,
    deadline: Deadline,
    *,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
) -> Response:
    """Post JSON to the target's URL, on a connection of its own. Raises `SendFailed` if no answer comes."""
    parts = urlsplit(target.url)
    whole_query = "&".join(filter(None, (parts.query, urlencode(query or {}))))
    path = (parts.path or "/") + (whole_query and f"?{whole_query}")
    request = Request("POST", path, {"Content-Type": "application/json; charset=utf-8", **(headers or {})}, body)
    try:
        with closing(transport_to(target)) as transport:
            return transport.send(request, deadline)
    except TransportError as error:
        if error.status and 200 <= error.status < 300 and not error.timed_out:
            # Whether a status is enough is for each sender to say.
            return Response(error.status, {}, b"")
        # Some receivers put the secret in the host name.
        origin = Origin.of(target.url)
        text = Scrubber([origin.host])(str(error).replace(origin.authority, "the receiver", 1))
        outcome = Outcome.NOT_SENT if isinstance(error, RequestNotSent) else Outcome.UNKNOWN
        raise SendFailed(text[0].upper() + text[1:], permanent=error.permanent, outcome=outcome) from None


def raise_for_status(response: Response, reason: str = "") -> None:
    """Raise `SendFailed` unless the status is 2xx."""
    status, wait = response.status, response.retry_after
    if 200 <= status < 300:
        return
    passing = response.is_passing_failure
    text = f"The receiver answered HTTP {status}{reason and f' ({reason})'}."
    outcome = _OUTCOMES.get(status, Outcome.REFUSED if 400 <= status < 500 else Outcome.UNKNOWN)
    if response.is_throttling:
        outcome, wait = Outcome.THROTTLED, THROTTLED_SECONDS if wait is None else wait
    raise SendFailed(text, permanent=not passing, retry_after=wait if passing else None, outcome=outcome)


def raise_for_code(
    target: Target,
    response: Response,
    fields: tuple[str, str],
    permanent: Mapping[str, Outcome],
    pauses: Mapping[str, float],
) -> None:
    """Raise `SendFailed` for the error code and reason that a vendor puts in the body's `fields`.

    `permanent` and `pauses` list the codes that are known. Any other is tried again.
    """
    code = reason = None
    with suppress(InvalidInput):
        if isinstance(reply := exact_json.loads_strict(response.body), dict):
            code, reason = map(reply.get, fields)
    if code is None or str(code) == "0" or response.is_throttling:
        raise_for_status(response)
    if code is None:
        raise unconfirmed(response)
    if (code := str(code)) != "0":
        text = f"The receiver answered with error {quoted(target, f'{code} ({reason})' if reason else code)}."
        if code in pauses or _THROTTLING_WORDS.search(str(reason)):
            wait = response.retry_after or pauses.get(code, THROTTLED_SECONDS)
            raise SendFailed(text, retry_after=wait, outcome=Outcome.THROTTLED)
        outcome = permanent.get(code, Outcome.UNKNOWN)
        raise SendFailed(text, permanent=code in permanent, retry_after=response.retry_after, outcome=outcome)


def unconfirmed(response: Response) -> SendFailed:
    return SendFailed(f"The receiver answered HTTP {response.status}, but did not confirm the message.")


def quoted(target: Target, text: str) -> str:
    """A receiver's words, short and without whatever they echo of the URL, the secret or a signature."""
    pieces = [piece for piece in re.split(r"[/?&=]", target.url) if len(piece) >= DISTINCTIVE_LENGTH]
    scrubbed = Scrubber([target.url, target.secret, *pieces, *map(unquote, pieces)])(text)
    return printable(re.sub(r"[A-Za-z0-9+/%]{43,}=?", "[redacted]", scrubbed), REASON_LENGTH)
