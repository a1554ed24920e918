"""The AMQP adapter and its settings."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reach_base.deadline import Deadline
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters import payloads, placeholders, queues, servers
from registry.adapters.amqp import connection, reading, sending
from registry.adapters.amqp.quorum_queues import DEAD_LETTERS, QuorumGuard
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.http.config_schemas import choice, text
from registry.adapters.servers import Server

_SENDING = ("exchange", "routing_key", *queues.SENDING_FIELDS)
_OPERATIONS = {
    "publish": _SENDING,
    "request": _SENDING,
    "read": ("queue", "format", "max_messages", DEAD_LETTERS),
    "acknowledge": ("queue", DEAD_LETTERS),
}
_SERVICE = {
    "url": text("Broker URL", "amqps://host or amqp://host, and then /name for a virtual host."),
    "ca_cert": servers.CA_CERT,
}
_ENDPOINT = {
    "operation": choice("Operation", "A read removes nothing; acknowledge removes what was read.", *_OPERATIONS),
    "exchange": text("Exchange", "Left out, the routing key is the name of a queue."),
    "routing_key": text("Routing key", "With parameters in braces, such as orders.{region}."),
    "queue": text("Queue", "The one to read, or to acknowledge messages of."),
    DEAD_LETTERS: {
        "title": "The queue dead-letters",
        "description": "Needed for a quorum queue: it has a dead-letter exchange, or no delivery limit.",
        "type": "boolean",
        "default": False,
    },
    **queues.SENDING_FIELDS,
    **queues.READING_FIELDS,
}


class AmqpAdapter(Adapter):
    name = "amqp"
    description = "Publish, read, or request and reply through RabbitMQ or another AMQP 0-9-1 broker"
    service_schema = object_schema(_SERVICE, "url")
    endpoint_schema = object_schema(_ENDPOINT, "operation")
    credential_schemas = {"basic": servers.USER_AND_PASSWORD}
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._quorum_guard = QuorumGuard()

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [str(Server.at(config["url"], connection.PORTS))]

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("operation") == "read" and not endpoint.get(DEAD_LETTERS) else "write"

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if action == "read" and (endpoint["operation"] in ("publish", "acknowledge") or endpoint.get(DEAD_LETTERS)):
            yield "cannot be read, as this changes a queue and reads are repeated freely"

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        yield from placeholders.problems_of(Server.at, config["url"], connection.PORTS)
        yield from servers.ca_cert_problems(config)
        if "ca_cert" in config and config["url"].startswith("amqp:"):
            yield Problem("ca_cert", "has no effect, as url does not start with amqps://")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        yield from placeholders.misplaced(endpoint, _OPERATIONS, cls.endpoint_schema)
        yield from _name_problems(endpoint)
        if _sends(endpoint):
            yield from queues.sending_problems(endpoint, input_schema, "routing_key")
            if not endpoint.keys() & {"exchange", "routing_key"}:
                yield Problem("routing_key", "is required unless there is an exchange")
            return
        if "queue" not in endpoint:
            yield Problem("queue", "is required")
        needed = [reading.RECEIPTS] if endpoint["operation"] == "acknowledge" else []
        yield from placeholders.declaration_problems({"operation": needed}, input_schema)

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return servers.login_problems(login)

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        if _sends(endpoint):
            return placeholders.problems_of(sending.Outgoing.of, endpoint, params)
        if endpoint["operation"] == "acknowledge":
            return placeholders.problems_of(reading.receipts_of, params)
        return placeholders.problems_of(placeholders.refuse_unused, params, ())

    def execute(self, attempt: Attempt) -> Reply:
        limit = self.limits.reply_bytes
        try:
            with connection.session(self.config, attempt.login, attempt.deadline, limit) as session:
                match attempt.endpoint["operation"]:
                    case "read":
                        return reading.read(session, attempt, limit, self._quorum_guard)
                    case "acknowledge":
                        return reading.acknowledge(session, attempt, limit, self._quorum_guard)
                    case "request":
                        return sending.request(session, attempt)
                return sending.publish(session, attempt)
        except connection.Overflow:
            raise payloads.too_large("The message", limit) from None

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with connection.session(self.config, login, deadline, self.limits.reply_bytes):
            pass


def _sends(endpoint: Config) -> bool:
    return endpoint["operation"] in ("publish", "request")


def _name_problems(endpoint: Config) -> Iterator[Problem]:
    names = [(field, endpoint.get(field, "")) for field in ("exchange", "routing_key", "queue")]
    for field, name in [*names, *(("headers", name) for name in endpoint.get("headers", ()))]:
        if len(name.encode()) > sending.MAX_NAME_BYTES:
            yield Problem(field, f"has a name of over {sending.MAX_NAME_BYTES} bytes")
        elif field != "routing_key" and placeholders.names_in(name):
            yield Problem(field, "is fixed, and cannot hold a parameter")
