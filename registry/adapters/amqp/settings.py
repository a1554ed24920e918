"""The settings of the AMQP adapter, and their checks."""

from collections.abc import Iterable, Iterator

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters import placeholders, queues, servers
from registry.adapters.amqp import connection, publisher
from registry.adapters.amqp.consumer import DEAD_LETTERS, RECEIPTS, receipts_of
from registry.adapters.base import Config, Params
from registry.adapters.fields import CA_CERT, choice, switch, text

_SENDING = ("exchange", "routing_key", *queues.SENDING_FIELDS)
_OPERATIONS = {
    "publish": _SENDING,
    "request": _SENDING,
    "read": ("queue", "format", "max_messages", DEAD_LETTERS),
    "acknowledge": ("queue", DEAD_LETTERS),
}
_SERVICE = {
    "url": text("Broker URL", "amqps://host or amqp://host, and then /name for a virtual host."),
    "ca_cert": CA_CERT,
}
_ENDPOINT = {
    "operation": choice("Operation", "A read removes nothing; acknowledge removes what was read.", *_OPERATIONS),
    "exchange": text("Exchange", "Left out, the routing key is the name of a queue."),
    "routing_key": text("Routing key", "With parameters in braces, such as orders.{region}."),
    "queue": text("Queue", "The one to read, or to acknowledge messages of."),
    DEAD_LETTERS: switch(
        "The queue dead-letters",
        "Needed for a quorum queue: it has a dead-letter exchange, or no delivery limit.",
        default=False,
    ),
    **queues.SENDING_FIELDS,
    **queues.READING_FIELDS,
}


class AmqpSettings(servers.ServerSettings):
    name = "amqp"
    description = "Publish, read, or request and reply through RabbitMQ or another AMQP 0-9-1 broker"
    service_schema = object_schema(_SERVICE, "url")
    endpoint_schema = object_schema(_ENDPOINT, "operation")

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [str(servers.Server.at(config["url"], connection.PORTS))]

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("operation") == "read" and not endpoint.get(DEAD_LETTERS) else "write"

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if action == "read" and (endpoint["operation"] in ("publish", "acknowledge") or endpoint.get(DEAD_LETTERS)):
            yield "cannot be read, as this changes a queue and reads are repeated freely"

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        yield from placeholders.problems_of(servers.Server.at, config["url"], connection.PORTS)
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
        needed = [RECEIPTS] if endpoint["operation"] == "acknowledge" else []
        yield from placeholders.declaration_problems({"operation": needed}, input_schema)

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        return queues.file_params(endpoint)

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        if _sends(endpoint):
            return placeholders.problems_of(publisher.message_of, endpoint, params)
        if endpoint["operation"] == "acknowledge":
            return placeholders.problems_of(receipts_of, params)
        return placeholders.problems_of(placeholders.refuse_unused, params, ())


def _sends(endpoint: Config) -> bool:
    return endpoint["operation"] in ("publish", "request")


def _name_problems(endpoint: Config) -> Iterator[Problem]:
    names = [(field, endpoint.get(field, "")) for field in ("exchange", "routing_key", "queue")]
    for field, name in [*names, *(("headers", name) for name in endpoint.get("headers", ()))]:
        if len(name.encode()) > publisher.MAX_NAME_BYTES:
            yield Problem(field, f"has a name of over {publisher.MAX_NAME_BYTES} bytes")
        elif field != "routing_key" and placeholders.names_in(name):
            yield Problem(field, "is fixed, and cannot hold a parameter")
