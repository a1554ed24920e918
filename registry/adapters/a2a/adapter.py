"""Sends a task once, and from then on only asks after it."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from reach_base.deadline import Deadline
from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS, declared_names
from registry.adapters.a2a import messages, schemas, signed_ids, tasks
from registry.adapters.a2a.wire import Wire
from registry.adapters.base import Attempt, Config, Limits, Login, Reply, Target
from registry.adapters.errors import AdapterError, BusinessRefusal, NotSent, ServiceFault, unusable
from registry.adapters.http import outcomes
from registry.adapters.http.base import OverHttp

CARD_PATH = "/.well-known/agent-card.json"
# A quick task is waited for here, which spares its caller a trip through the queue.
QUICK_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4)
QUICK_SECONDS = 1

# Not a setting: it marks the endpoint of the job that follows a task.
_COLLECTS = "collects"


class A2aAdapter(OverHttp):
    name = "a2a"
    description = "Another agent, which is given a task over A2A"
    service_schema = schemas.SERVICE
    endpoint_schema = schemas.ENDPOINT

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._wire = Wire(self)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        """Any message can ask for any skill."""
        return Target(cls.server(config), ())

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if _COLLECTS in endpoint else "write"

    @classmethod
    def own_job(cls, endpoint: Config) -> dict[str, Any] | None:
        return {
            "params": {"task_id": "task_id"},
            "poll": {_COLLECTS: True, "conversation": endpoint.get("conversation", False)},
            "done_when": f"result.state in {list(tasks.ANSWERED)}",
            "interval_sec": endpoint.get("poll_sec", schemas.POLL_SECONDS),
            "timeout_sec": endpoint.get("task_timeout_sec", schemas.TASK_SECONDS),
            "may_end_at_once": True,
        }

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        yield from super().check_service(config)
        if config["base_url"].endswith((CARD_PATH, "/agent.json")):
            yield Problem("base_url", "is the agent's card; import that, or give the URL that the card names")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        if endpoint.get("conversation") and "task_id" not in declared_names(input_schema):
            yield Problem("conversation", "needs the parameter task_id in input_schema, with which a caller answers")

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return list(messages.param_problems(endpoint, params))[:MAX_PROBLEMS]

    def execute(self, attempt: Attempt) -> Reply:
        conversation = attempt.endpoint.get("conversation", False)
        if _COLLECTS in attempt.endpoint:
            # The gateway stored this id itself, so there is nothing to verify.
            task_id = attempt.params["task_id"]
            looks = [self._collect(signed_ids.without_signature(task_id) if conversation else task_id, attempt)]
        else:
            looks = self._for_a_moment(self._hand_over(attempt), attempt)
        worked = any(look["state"] == "working" for look in looks)
        task = signed_ids.signed(looks[-1], self.config, attempt) if conversation else looks[-1]
        return Reply(tasks.checked(task, conversation, worked))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Asks for a task that does not exist, which tries the URL, the interface and the credential."""
        if path:
            super().probe(login, deadline, path)
            return
        try:
            self._wire.get_task(str(uuid4()), Attempt({}, {}, deadline, read_only=True, login=login))
        except AdapterError as error:
            if not self._wire.says_no_such_task(error):
                raise

    def card(self, login: Login | None, deadline: Deadline) -> Any:
        """From its usual place at the service's own origin."""
        attempt = Attempt({}, {}, deadline, read_only=True, login=login)
        request = self.request(attempt, "GET", "", {"Accept": "application/json"})
        _, mark, query = request.target.partition("?")
        return outcomes.reply_of(
            self.send(replace(request, target=CARD_PATH + mark + query), attempt), "json", []
        ).value

    def _hand_over(self, attempt: Attempt) -> dict[str, Any]:
        if problem := next(messages.param_problems(attempt.endpoint, attempt.params), None):
            raise NotSent(f"The parameters cannot be sent: {problem}.", code="invalid_params", transient=False)
        conversation = attempt.endpoint.get("conversation")
        params = signed_ids.verified_params(self.config, attempt) if conversation else attempt.params
        message = messages.message_of(attempt.endpoint, params, attempt.idempotency_key or str(uuid4()))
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
