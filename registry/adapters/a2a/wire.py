"""The two requests that a task needs, in each interface. The SDK is not used, as it reads numbers as floats."""

from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from reach_base import exact_json
from registry.adapters.a2a.messages import in_old_spelling
from registry.adapters.base import Attempt
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault, unusable
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.endpoint import path_template

_TASK_NOT_FOUND = -32001
# The request was unreadable, or asked for what the agent does not have or do.
_REFUSALS = (-32700, -32600, -32601, -32602, _TASK_NOT_FOUND, -32003, -32004, -32005, -32008, -32009)


class Wire:
    def __init__(self, service: OverHttp) -> None:
        self._service = service
        self._interface = service.config.get("interface", "jsonrpc")
        self._tenant = service.config.get("tenant", "")
        self._tenant_path = f"/{quote(self._tenant, safe='')}" if self._tenant else ""

    def send_message(self, message: dict[str, Any], attempt: Attempt) -> Any:
        # Whatever the capability's action, it follows no redirect.
        attempt = replace(attempt, read_only=False)
        if self._interface == "jsonrpc-0.3":
            old = {"message": in_old_spelling(message), "configuration": {"blocking": False}}
            return self._rpc("message/send", old, attempt)
        request = {"message": message, "configuration": {"returnImmediately": True, "historyLength": 0}}
        if self._interface == "jsonrpc":
            return self._rpc("SendMessage", request, attempt)
        return self._http("POST", f"{self._tenant_path}/message:send", request, attempt)

    def says_no_such_task(self, error: AdapterError) -> bool:
        if not isinstance(error.body, dict):
            return False
        if self._interface == "http+json":
            return error.status == HTTPStatus.NOT_FOUND
        return error.body.get("code") == _TASK_NOT_FOUND

    def get_task(self, task_id: str, attempt: Attempt) -> Any:
        attempt = replace(attempt, read_only=True, idempotency_key=None)
        if self._interface != "http+json":
            method = "GetTask" if self._interface == "jsonrpc" else "tasks/get"
            return self._rpc(method, {"id": task_id, "historyLength": 0}, attempt)
        path, astray = path_template("/tasks/{id}").fill({"id": [task_id]})
        if astray:
            raise unusable("The task's id cannot go in a path.")
        return self._http("GET", f"{self._tenant_path}{path}?historyLength=0", None, attempt)

    def _rpc(self, method: str, params: dict[str, Any], attempt: Attempt) -> Any:
        params = params | ({"tenant": self._tenant} if self._tenant else {})
        identifier = uuid4().hex
        answer = self._http(
            "POST", "", {"jsonrpc": "2.0", "id": identifier, "method": method, "params": params}, attempt
        )
        match answer:
            case {"error": dict(error)} if error.get("code") in _REFUSALS:
                raise BusinessRefusal("The agent refused the request.", body=error)
            case {"error": dict(error)}:
                raise ServiceFault("The agent failed.", body=error)
            case {"id": answered, "result": result} if answered == identifier:
                return result
        raise unusable("The reply is not the answer to this request.")

    def _http(self, method: str, path: str, message: Any, attempt: Attempt) -> Any:
        headers = {"Accept": "application/json", "A2A-Version": "0.3" if self._interface == "jsonrpc-0.3" else "1.0"}
        body = exact_json.dumps(message) if message else None
        headers |= {"Content-Type": "application/json"} if body else {}
        response = self._service.send(self._service.request(attempt, method, path, headers, body), attempt)
        return outcomes.reply_of(response, "json", []).value
