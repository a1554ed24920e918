"""The JSON-RPC adapter: posts one request, and reads its result or error."""

from dataclasses import replace
from functools import partial
from http import HTTPStatus
from uuid import uuid4

from reach_base import exact_json
from reach_base.http.messages import Response
from registry.adapters.base import Attempt, Reply
from registry.adapters.http import outcomes
from registry.adapters.jsonrpc.settings import JsonRpcSettings
from registry.adapters.rpc import NEVER_RAN, RpcAdapter, filled, with_secret

# The specification's "internal error", and the range that it keeps for a server's own errors.
_CRASHES = (-32603, *range(-32099, -31999))
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}


class JsonRpcAdapter(JsonRpcSettings, RpcAdapter):
    def execute(self, attempt: Attempt) -> Reply:
        template, identifier = attempt.endpoint.get("arguments"), uuid4().hex
        params = dict(attempt.params) if template is None else filled(template, attempt.params)
        message = {"jsonrpc": "2.0", "id": identifier, "method": attempt.endpoint["method"]}
        if arguments := with_secret(params or [], attempt):
            message["params"] = arguments
        read = partial(self._reply_of, identifier=identifier, attempt=attempt)
        return self.http.exchange(attempt, exact_json.dumps(message), _HEADERS, read)

    def _reply_of(self, response: Response, identifier: str, attempt: Attempt) -> Reply:
        # Some servers give an error an HTTP status too, and some call their JSON text/plain or application/json-rpc.
        charset = response.headers.get("content-type", "").partition(";")[2]
        answer = outcomes.evidence_of(replace(response, headers={"content-type": f"application/json;{charset}"}))
        answer = answer if isinstance(answer, dict) else {}
        # The id is null if the server could not read the request. A proxy's own error has none.
        error = answer.get("error") if answer.get("id", "") in (identifier, None) else None
        if isinstance(error, dict) and isinstance(code := error.get("code"), int):
            doubtful = answer["id"] is None or response.status >= HTTPStatus.INTERNAL_SERVER_ERROR
            crashed = code not in NEVER_RAN if doubtful else code in _CRASHES
            raise self.fault(code, error, response, crashed=crashed, read_only=attempt.read_only)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise outcomes.status_error(response)
        if answer.get("id") != identifier or error is not None or "result" not in answer:
            raise outcomes.unexpected_reply(response, "The reply is not the JSON-RPC answer to this request.")
        return Reply(answer["result"])
