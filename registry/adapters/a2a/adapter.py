"""Sends a task once, and from then on only asks after it."""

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
from registry.adapters.a2a.settings import CARD_PATH, COLLECTS, A2aSettings
from registry.adapters.a2a.tasks import in_old_spelling
from registry.adapters.base import Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import (
    AdapterError,
    BusinessRefusal,
    ServiceFault,
    refuse_params,
    unusable,
)
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.client import HttpClient
from registry.adapters.http.endpoint import path_template

# A quick task is waited for here, which spares its caller a trip through the queue.
QUICK_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4)
QUICK_SECONDS = 1


_TASK_NOT_FOUND = -32001
# The request was unreadable, or asked for what the agent does not have or do.
_REFUSALS = (-32700, -32600, -32601, -32602, _TASK_NOT_FOUND, -32003, -32004, -32005, -32008, -32009)


class A2aAdapter(A2aSettings, OverHttp):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._wire = Wire(self.http)

    def execute(self, attempt: Attempt) -> Reply:
        conversation = attempt.endpoint.get("conversation", False)
        if COLLECTS in attempt.endpoint:
            # The gateway stored this id itself, so there is nothing to verify.
            task_id = attempt.params["task_id"]
            looks = [self._collect(tasks.without_signature(task_id) if conversation else task_id, attempt)]
        else:
            looks = self._for_a_moment(self._hand_over(attempt), attempt)
        worked = any(look["state"] == "working" for look in looks)
        task = tasks.signed(looks[-1], self.config, attempt) if conversation else looks[-1]
        return Reply(tasks.checked(task, conversation, worked))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Asks for a task that does not exist, which tries the URL, the interface and the credential."""
        if path:
            super().probe(login, deadline, path)
            return
        try:
            self._wire.get_task(str(uuid4()), Attempt.for_probe(login, deadline))
        except AdapterError as error:
            if not self._wire.says_no_such_task(error):
                raise

    def card(self, login: Login | None, deadline: Deadline) -> Any:
        """From its usual place at the service's own origin."""
        attempt = Attempt.for_probe(login, deadline)
        request = self.http.request(attempt, "GET", "", {"Accept": "application/json"})
        _, mark, query = request.target.partition("?")
        return outcomes.reply_of(
            self.http.send(replace(request, target=CARD_PATH + mark + query), attempt), "json", []
        ).value

    def _hand_over(self, attempt: Attempt) -> dict[str, Any]:
        refuse_params(tasks.param_problems(attempt.endpoint, attempt.params))
        conversation = attempt.endpoint.get("conversation")
        params = tasks.verified_params(self.config, attempt) if conversation else attempt.params
        message = tasks.message_of(attempt.endpoint, params, attempt.idempotency_key or str(uuid4()))
        try:
            return tasks.summary_of(self._wire.send_message(message, attempt))
        except AdapterError as error:
            # The agent may have accepted it, and these are the two kinds of call that would be sent again.
            if error.may_have_acted and (attempt.read_only or attempt.idempotency_key):
                error.transient = False
            raise

    def _for_a_moment(self, task: dict[str, Any], attempt: Attempt) -> list[dict[str, Any]]:
        """The task at each look. Never fails: it must be put on record, and the job that follows it asks again."""
        looks = [task]
        moment = attempt.deadline.within(min(QUICK_SECONDS, attempt.deadline.remaining() / 2))
        with suppress(AdapterError):
            for pause in QUICK_PAUSES:
                if looks[-1]["state"] not in tasks.UNDER_WAY or moment.remaining() < pause:
                    break
                time.sleep(pause)
                looks.append(self._collect(task["task_id"], replace(attempt, deadline=moment)))
        return looks

    def _collect(self, task_id: str, attempt: Attempt) -> dict[str, Any]:
        try:
            task = tasks.summary_of(self._wire.get_task(task_id, attempt))
        except BusinessRefusal as error:
            message = "The agent accepted the task, and now does not tell of it."
            raise ServiceFault(message, code="task_lost", transient=False, body=error.body) from None
        if task["task_id"] != task_id:
            raise unusable("The agent answered with another task.")
        return task


class Wire:
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._interface = http.config.get("interface", "jsonrpc")
        self._tenant = http.config.get("tenant", "")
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
        return self._send("POST", f"{self._tenant_path}/message:send", request, attempt)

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
        path, unsafe = path_template("/tasks/{id}").fill({"id": [task_id]})
        if unsafe:
            raise unusable("The task's id cannot go in a path.")
        return self._send("GET", f"{self._tenant_path}{path}?historyLength=0", None, attempt)

    def _rpc(self, method: str, params: dict[str, Any], attempt: Attempt) -> Any:
        params = params | ({"tenant": self._tenant} if self._tenant else {})
        identifier = uuid4().hex
        answer = self._send(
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

    def _send(self, method: str, path: str, message: Any, attempt: Attempt) -> Any:
        headers = {"Accept": "application/json", "A2A-Version": "0.3" if self._interface == "jsonrpc-0.3" else "1.0"}
        body = exact_json.dumps(message) if message else None
        headers |= {"Content-Type": "application/json"} if body else {}
        response = self._http.send(self._http.request(attempt, method, path, headers, body), attempt)
        return outcomes.reply_of(response, "json", []).value
