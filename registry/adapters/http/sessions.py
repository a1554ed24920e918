"""What a cookie login leaves: the token that is kept, and how to tell that the site still honours it."""

import re
from dataclasses import asdict, dataclass
from http import HTTPStatus

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.http.client_certificates import ClientCertificate
from reach_base.http.errors import TransportError
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from reach_base.redaction import DISTINCTIVE_LENGTH
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.http.paths import request_target

# Sites also keep a language or a time zone in cookies, and masking those would spoil results.
_SECRET_COOKIE = re.compile("(?i)sess|sid|token|auth|[cx]srf")
_SECRET_LENGTH = 20


@dataclass(frozen=True, repr=False)
class Session:
    # A page that only someone who is logged in gets.
    check_url: str
    cookies: dict[str, str]
    csrf_header: str
    csrf_token: str

    @classmethod
    def of(cls, token: str) -> "Session":
        return cls(**exact_json.loads(token))

    def as_token(self) -> str:
        return exact_json.dumps_text(asdict(self))

    @property
    def headers(self) -> dict[str, str]:
        origin = Origin.of(self.check_url)
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        # CSRF checks also ask where the request comes from.
        headers = {"Cookie": cookie, self.csrf_header: self.csrf_token, "Origin": str(origin), "Referer": f"{origin}/"}
        return {name: value for name, value in headers.items() if value}

    @property
    def secrets(self) -> list[str]:
        return [self.csrf_token] + [
            value.strip('"')
            for name, value in self.cookies.items()
            if len(value) >= (DISTINCTIVE_LENGTH if _SECRET_COOKIE.search(name) else _SECRET_LENGTH)
        ]

    async def confirm(
        self, transport: HttpTransport, deadline: Deadline, certificate: ClientCertificate | None
    ) -> None:
        """Raises `AuthenticationRefused` if it has lapsed, and `NotSent` if that cannot be told."""
        request = Request("GET", request_target(self.check_url), self.headers)
        try:
            response = await transport.send_async(request, deadline, certificate, read_only=True)
        except TransportError as error:
            code = "timeout" if error.timed_out else None
            raise NotSent(str(error), code=code, transient=not error.permanent) from None
        await inline_or_thread(self._judge, response)

    def _judge(self, response: Response) -> None:
        if turns_away(response):
            raise AuthenticationRefused(f"The site no longer knows the session (HTTP {response.status}).")
        if response.status >= 400:
            message = f"The session could not be checked, as check_url answered HTTP {response.status}."
            raise NotSent(message, transient=response.is_passing_failure, retry_after=response.retry_after)


def turns_away(response: Response) -> bool:
    """Whether a site might answer a stranger so."""
    refused = response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and not response.is_throttling
    return refused or 300 <= response.status < 400
