"""The A2A adapter: submits a task to another agent once, and after that only polls it."""

import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from reach_base import exact_json
from reach_base.deadline import Deadline
from registry.adapters.a2a import tasks
from registry.adapters.a2a.settings import CARD_PATH, POLLS, A2aSettings
from registry.adapters.base import Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault, refuse_params, unusable
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.endpoint import path_template

# A quick task is waited for here, which spares its caller a trip through the queue.
QUICK_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4)
QUICK_SECONDS = 1

_TASK_NOT_FOUND = -32001
# The request was unreadable, or asked for what the agent does not have or do.
_REFUSALS = (-32700, -32600, -32601, -32602, _TASK_NOT_FOUND, -32003, -32004, -32005, -32008, -32009)


class A2aAdapter(A2aSettings, OverHttp):
    """Speaks each of A2A's interfaces. The SDK is not used: it reads numbers as floats."""

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._interface, self._tenant = config.get("interface", "jsonrpc"), config.get("tenant", "")
        self._tenant_path = f"/{quote(self._tenant, safe='')}" if self._tenant else ""

    def execute(self, attempt: Attempt) -> Reply:
        conversation = attempt.endpoint.get("conversation", False)
        if POLLS in attempt.endpoint:
            # The gateway stored this id itself, so there is nothing to verify.
            task_id = attempt.params["task_id"]
            polled = [self._poll(tasks.without_signature(task_id) if conversation else task_id, attempt)]
        else:
            polled = self._poll_briefly(self._submit(attempt), attempt)
        worked = any(each["state"] == "working" for each in polled)
        task = tasks.sign_ids(polled[-1], self.config, attempt) if conversation else polled[-1]
        return Reply(tasks.require_usable_state(task, conversation, worked))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Ask for a task that does not exist, which tests the URL, the interface and the credential."""
        if path:
            super().probe(login, deadline, path)
            return
        try:
            self._get_task(str(uuid4()), Attempt.for_probe(login, deadline))
        except AdapterError as error:
            if not self._says_no_such_task(error):
                raise

    def card(self, login: Login | None, deadline: Deadline) -> Any:
        """Fetch the agent's card from its well-known path."""
        attempt = Attempt.for_probe(login, deadline)
        request = self.http.request(attempt, "GET", "", {"Accept": "application/json"})
        _, mark, query = request.target.partition("?")
        response = self.http.send(replace(request, target=CARD_PATH + mark + query), attempt)
        return outcomes.reply_of(response, "json", []).value

    def _submit(self, attempt: Attempt) -> dict[str, Any]:
        refuse_params(tasks.param_problems(attempt.endpoint, attempt.params))
        conversation = attempt.endpoint.get("conversation")
        params = tasks.verified_params(self.config, attempt) if conversation else attempt.params
        message = tasks.message_of(attempt.endpoint, params, attempt.idempotency_key or str(uuid4()))
        try:
            return tasks.summary_of(self._send_message(message, attempt))
        except AdapterError as error:
            # The agent may have accepted it, and these are the two kinds of call that would be sent again.
            if error.may_have_acted and (attempt.read_only or attempt.idempotency_key):
                error.transient = False
            raise

    def _poll_briefly(self, task: dict[str, Any], attempt: Attempt) -> list[dict[str, Any]]:
        """Poll a new task for a moment, and return each state. Errors are left to the job that follows."""
        polled = [task]
        briefly = attempt.deadline.within(min(QUICK_SECONDS, attempt.deadline.remaining() / 2))
        with suppress(AdapterError):
            for pause in QUICK_PAUSES:
                if polled[-1]["state"] not in tasks.IN_PROGRESS or briefly.remaining() < pause:
                    break
                time.sleep(pause)
                polled.append(self._poll(task["task_id"], replace(attempt, deadline=briefly)))
        return polled

    def _poll(self, task_id: str, attempt: Attempt) -> dict[str, Any]:
        try:
            task = tasks.summary_of(self._get_task(task_id, attempt))
        except BusinessRefusal as error:
            message = "The agent accepted the task, and now does not tell of it."
            raise ServiceFault(message, code="task_lost", transient=False, body=error.body) from None
        if task["task_id"] != task_id:
            raise unusable("The agent answered with another task.")
        return task

    def _send_message(self, message: dict[str, Any], attempt: Attempt) -> Any:
        # Whatever the capability's action, it follows no redirect.
        attempt = replace(attempt, read_only=False)
        if self._interface == "jsonrpc-0.3":
            parts = [part | {"kind": next(iter(part))} for part in message["parts"]]
            old = message | {"kind": "message", "role": "user", "parts": parts}
            return self._rpc("message/send", {"message": old, "configuration": {"blocking": False}}, attempt)
        request = {"message": message, "configuration": {"returnImmediately": True, "historyLength": 0}}
        if self._interface == "jsonrpc":
            return self._rpc("SendMessage", request, attempt)
        return self._send("POST", f"{self._tenant_path}/message:send", request, attempt)

    def _says_no_such_task(self, error: AdapterError) -> bool:
        if not isinstance(error.body, dict):
            return False
        if self._interface == "http+json":
            return error.status == HTTPStatus.NOT_FOUND
        return error.body.get("code") == _TASK_NOT_FOUND

    def _get_task(self, task_id: str, attempt: Attempt) -> Any:
        attempt = replace(attempt, read_only=True, idempotency_key=None)
        if self._interface != "http+json":
            method = "GetTask" if self._interface == "jsonrpc" else "tasks/get"
            return self._rpc(method, {"id": task_id, "historyLength": 0}, attempt)
        path, unsafe = path_template("/tasks/{id}").fill({"id": [task_id]})
        if unsafe:
            raise unusable("The task's id cannot go in a path.")
        return self._send("GET", f"{self._tenant_path}{path}?historyLength=0", None, attempt)

    def _rpc(self, method: str, params: dict[str, Any], attempt: Attempt) -> Any:
        params = params | ({"tenant": self._tenant} if self._tenant else {})
        identifier = uuid4().hex
        request = {"jsonrpc": "2.0", "id": identifier, "method": method, "params": params}
        match self._send("POST", "", request, attempt):
            case {"error": dict(error)} if error.get("code") in _REFUSALS:
                raise BusinessRefusal("The agent refused the request.", body=error)
            case {"error": dict(error)}:
                raise ServiceFault("The agent failed.", body=error)
            case {"id": answered, "result": result} if answered == identifier:
                return result
        raise unusable("The reply is not the answer to this request.")

    def _send(self, method: str, path: str, message: Any, attempt: Attempt) -> Any:
        headers = {"Accept": "application/json", "A2A-Version": "0.3" if self._interface == "jsonrpc-0.3" else "1.0"}
        body = exact_json.dumps(message) if message else None
        headers |= {"Content-Type": "application/json"} if body else {}
        response = self.http.send(self.http.request(attempt, method, path, headers, body), attempt)
        return outcomes.reply_of(response, "json", []).value
