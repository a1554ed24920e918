"""The settings of the A2A adapter, and their checks."""

from collections.abc import Iterable
from typing import Any

from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS, declared_names, object_schema
from registry.adapters.a2a import tasks
from registry.adapters.base import Config, Params, Target
from registry.adapters.fields import option, positive, switch, text
from registry.adapters.http import config_schemas
from registry.adapters.http.settings import HttpServiceSettings

POLL_SECONDS = 2
TASK_SECONDS = 3600

SERVICE = config_schemas.service_schema(
    "Agent URL",
    "Where the agent takes messages, such as https://agent.example/a2a. It is not the URL of its card.",
    interface=option(
        "Interface",
        "The binding and version of A2A that the agent's card gives for that URL.",
        *("jsonrpc", "http+json", "jsonrpc-0.3"),
    ),
    tenant={"title": "Tenant", "description": "If the card names one for that URL.", "type": "string", "default": ""},
)

CARD_PATH = "/.well-known/agent-card.json"

# Not a setting: it marks the endpoint of the job that follows a task.
POLLS = "collects"

_ENDPOINT = {
    "skill": text("Skill", "A skill's id, sent as a hint. The agent chooses its skill by the message."),
    "instruction": text("Instruction", "Fixed text that is sent first, apart from the parameters."),
    "conversation": switch(
        "Conversation",
        "The agent may ask back, and a caller answers with the parameters task_id and context_id.",
        default=False,
    ),
    "poll_sec": positive(
        "Interval", "Seconds between looks at a task that is under way.", maximum=3600, default=POLL_SECONDS
    ),
    "task_timeout_sec": positive(
        "Task timeout", "For how many seconds it is followed.", maximum=604_800, default=TASK_SECONDS
    ),
}


class A2aSettings(HttpServiceSettings):
    name = "a2a"
    description = "Another agent, which is given a task over A2A"
    service_schema = SERVICE
    endpoint_schema = object_schema(_ENDPOINT)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        """Treat all endpoints as the same, since any message can ask for any skill."""
        return Target(cls.server(config), ())

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if POLLS in endpoint else "write"

    @classmethod
    def own_job(cls, endpoint: Config) -> dict[str, Any] | None:
        return {
            "params": {"task_id": "task_id"},
            "poll": {POLLS: True, "conversation": endpoint.get("conversation", False)},
            "done_when": f"result.state in {list(tasks.ANSWERED)}",
            "interval_sec": endpoint.get("poll_sec", POLL_SECONDS),
            "timeout_sec": endpoint.get("task_timeout_sec", TASK_SECONDS),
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
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return list(tasks.param_problems(endpoint, params))[:MAX_PROBLEMS]
