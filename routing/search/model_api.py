"""Posts to an OpenAI-compatible server that the operator has named."""

from typing import Any
from urllib.parse import urlsplit

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Request, TransportError
from reach_base.http.transport import HttpTransport
from reach_base.problems import InvalidInput
from reach_base.store.statements import release_connection

REPLY_BYTES = 16 * 1024 * 1024
CONNECTIONS = 32


class ModelApiFailed(Exception):
    """A request failed. The message never quotes the reply, which may repeat the key or a user's words."""


class NoReply(ModelApiFailed):
    """The time ran out."""


class InputRefused(ModelApiFailed):
    """The server works, and will not take this input, most likely for its length."""


class ModelApi:
    def __init__(self, url: str, model: str, key: str) -> None:
        self._url, self._model = urlsplit(url), model
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._transport = HttpTransport(url, reply_bytes=REPLY_BYTES, max_connections=CONNECTIONS)

    def post(self, route: str, body: dict[str, Any], seconds: float) -> Any:
        target = f"{self._url.path.rstrip('/')}/{route}{self._url.query and f'?{self._url.query}'}"
        request = Request("POST", target, self._headers, exact_json.dumps({"model": self._model, **body}))
        release_connection()
        try:
            response = self._transport.send(request, Deadline.after(seconds))
            if response.status != 200:
                kind = InputRefused if response.status in (400, 413, 422) else ModelApiFailed
                raise kind(f"it answered HTTP {response.status}")
            return exact_json.loads(response.body)
        except TransportError as error:
            raise (NoReply if error.timed_out else ModelApiFailed)(str(error).rstrip(".")) from None
        except (InvalidInput, ValueError, RecursionError):
            raise ModelApiFailed("its answer is not JSON") from None
