"""The base class for adapters whose protocol is carried over HTTP."""

from collections.abc import Mapping

from reach_base.deadline import Deadline
from reach_base.http.messages import Response
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Token
from registry.adapters.http.client import HttpClient
from registry.adapters.http.settings import HttpServiceSettings


class OverHttp(HttpServiceSettings, Adapter):
    """An adapter that sends through an `HttpClient`. A subclass adds its name, description, endpoint and `execute`."""

    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self.http = HttpClient(config, limits)
        self.jump = self.http.jump

    def post(self, attempt: Attempt, body: bytes, headers: Mapping[str, str], path: str = "") -> Response:
        """Post one message and return the response, whatever its status. Raises a subclass of `AdapterError`."""
        return self.http.send(self.http.request(attempt, "POST", path, headers, body), attempt)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.http.probe(login, deadline, path)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        self.http.connect(login, deadline)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        return self.http.fetch_token(login, deadline)

    def close(self) -> None:
        self.http.close()
