"""The settings of the Kafka adapter, and their checks."""

from collections.abc import Iterable, Iterator

from reach_base.problems import Problem
from reach_base.schemas import declared_names, object_schema
from registry.adapters import placeholders, queues, servers
from registry.adapters.base import Config, Limits, Params
from registry.adapters.fields import CA_CERT, USER_NAME, choice, list_of, option, switch, text
from registry.adapters.kafka import consumer, publisher
from registry.adapters.kafka.cluster import broker_at, listed_brokers, pattern_at

# Each attempt opens a connection to every broker that it needs.
CALLS_AT_ONCE = 20

_OPERATIONS = {
    "publish": ("topic", "key", *queues.SENDING_FIELDS),
    "read": ("topic", "group", "format", "max_messages"),
    "commit": ("topic", "group"),
}
_ADDRESS = {"type": "string", "pattern": r"^[^/,]+$"}
_SERVICE = {
    "brokers": list_of(
        "Brokers", "Some of the cluster's brokers, each as host:port.", _ADDRESS, minItems=1, maxItems=20
    ),
    "other_brokers": list_of(
        "Other brokers",
        "The rest of the cluster, as it names them. Only listed brokers get the login. "
        "A name's first part may have a *, as in b*.kafka.example:9093.",
        _ADDRESS,
        maxItems=200,
    ),
    "tls": switch("TLS", "When off, all travels in clear.", default=True),
    "ca_cert": CA_CERT,
}
_ENDPOINT = {
    "operation": choice("Operation", "A read moves no offset; commit moves a group past a message.", *_OPERATIONS),
    "topic": text("Topic", "It must exist.", pattern="^[A-Za-z0-9._-]{1,249}$"),
    "key": text("Key", "With parameters in braces. Messages with one key keep their order."),
    "group": text("Consumer group", "Where a read starts, and what a commit moves. Left out, a read gives the newest."),
    **queues.SENDING_FIELDS,
    **queues.READING_FIELDS,
}
_MECHANISM = option("Mechanism", "How SASL checks it.", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_LOGIN = object_schema({"username": USER_NAME, "mechanism": _MECHANISM}, "username")


class KafkaSettings(servers.ServerSettings):
    name = "kafka"
    description = "Publish to a Kafka topic, or read from one"
    service_schema = object_schema(_SERVICE, "brokers")
    endpoint_schema = object_schema(_ENDPOINT, "operation", "topic")
    credential_schemas = {"basic": _LOGIN}

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        # Switching TLS off shows the password to the network, so it must be given again.
        in_clear = "" if config.get("tls", True) else " in clear"
        return sorted(broker.authority + in_clear for broker in listed_brokers(config))

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("operation") == "read" else "write"

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        return CALLS_AT_ONCE

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterator[str]:
        if action == "read" and endpoint["operation"] != "read":
            yield "cannot be read, as this changes Kafka and reads are repeated freely"

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        for address in config["brokers"]:
            yield from placeholders.problems_of(broker_at, address)
        for address in config.get("other_brokers", ()):
            yield from placeholders.problems_of(pattern_at, address)
        yield from servers.ca_cert_problems(config)
        if "ca_cert" in config and not config.get("tls", True):
            yield Problem("ca_cert", "has no effect, as tls is off")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        yield from placeholders.misplaced(endpoint, _OPERATIONS, cls.endpoint_schema)
        if endpoint["operation"] == "publish":
            yield from queues.sending_problems(endpoint, input_schema, "key")
            return
        commits, declared = endpoint["operation"] == "commit", declared_names(input_schema)
        used = [name for name in consumer.POSITION if commits or name in declared or "offset" in declared]
        yield from placeholders.declaration_problems({"operation": used}, input_schema)
        if commits and "group" not in endpoint:
            yield Problem("group", "is required")

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        return queues.file_params(endpoint)

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        check = publisher.message_of if endpoint["operation"] == "publish" else consumer.position_of
        return placeholders.problems_of(check, endpoint, params)
