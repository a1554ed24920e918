"""The SOAP adapter: finds the operation in the WSDL, posts its envelope and reads the reply."""

import time
from dataclasses import replace
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin, Response
from reach_base.problems import InvalidInput, Problem, printable
from reach_base.redaction.secrets import Scrubber
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.errors import AdapterError, NotSent, before_sending, sending_params
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.endpoint import encode_literal
from registry.adapters.soap import credentials, documents, replies
from registry.adapters.soap.requests import request_of
from registry.adapters.soap.settings import SoapSettings
from registry.adapters.soap.wsdl import Call, Wsdl, wsdl_of

# How soon a WSDL that the server has changed is noticed.
WSDL_SECONDS = 300


class SoapAdapter(SoapSettings, OverHttp):
    # The published WSDL, after the time at which it expires.
    _fetched: tuple[float, Wsdl] | None = None

    def execute(self, attempt: Attempt) -> Reply:
        call = self._call(attempt)
        with sending_params():
            body, headers = request_of(call, attempt, self.config["base_url"])
        # Each request has its own digest, so the caller cannot know to mask it.
        masked = Scrubber(credentials.digests_in(body) if attempt.login and attempt.login.type == "wsse" else ())
        read = partial(replies.reply_of, call=call, config=self.config, limit=self.limits.reply_bytes, attempt=attempt)
        try:
            reply = self.http.exchange(attempt, body, headers, read)
        except AdapterError as error:
            error.message, error.body = masked([error.message, error.body])
            error.args = (error.message,)
            raise
        return replace(reply, value=masked(reply.value))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        if path:
            super().probe(login, deadline, path)
            return
        # Many servers answer a GET with a fault, and so with HTTP 500, which still shows that they work.
        response = self._get("?wsdl", login, deadline)
        failed = response.status >= HTTPStatus.INTERNAL_SERVER_ERROR and replies.envelope_of(response)[0] is None
        if failed or response.status == HTTPStatus.UNAUTHORIZED:
            raise outcomes.status_error(response)

    def discover(self, login: Login | None, deadline: Deadline) -> dict[str, Any]:
        """Fetch the `wsdl` and `wsdl_parts` that the service publishes. May also raise `InvalidInput`."""

        def load(location: str) -> bytes:
            if (response := self._get(location, login, deadline)).status != HTTPStatus.OK:
                raise outcomes.status_error(response)
            return response.body

        self._fetched = None
        return documents.gathered(load("?wsdl"), load, self.limits.reply_bytes)

    def _call(self, attempt: Attempt) -> Call:
        try:
            wsdl = self._stored if "wsdl" in self.config else self._published(attempt)
            return wsdl.find(self.config, attempt.endpoint)
        except InvalidInput as error:
            raise NotSent(f"The service's WSDL {error}", code="no_description", transient=False) from None

    @cached_property
    def _stored(self) -> Wsdl:
        return wsdl_of(self.config)

    def _published(self, attempt: Attempt) -> Wsdl:
        if not (known := self._fetched) or known[0] < time.monotonic():
            with before_sending("The service did not give its WSDL, so it needs an import from a file."):
                wsdl = wsdl_of(self.discover(attempt.login, attempt.deadline))
            known = self._fetched = (time.monotonic() + WSDL_SECONDS, wsdl)
        return known[1]

    def _get(self, location: str, login: Login | None, deadline: Deadline) -> Response:
        own = self.config["base_url"]
        url = urlsplit(named := urljoin(own, location.replace(" ", "%20")))
        # Behind a proxy, a server names its documents by a host that only it knows. Only the path is used here.
        if url_problem(named) or (Origin.of(named) != Origin.of(own) and url.path != urlsplit(own).path):
            raise InvalidInput(Problem(printable(named.partition("?")[0], 200), "is at another origin"))
        attempt = Attempt.for_probe(login, deadline)
        request = self.http.request(attempt, "GET", "", {"Accept": "text/xml, */*;q=0.8"})
        query = "&".join(filter(None, (encode_literal(url.query), request.target.partition("?")[2])))
        target = encode_literal(url.path or "/") + (query and f"?{query}")
        return self.http.send(replace(request, target=target), attempt)
