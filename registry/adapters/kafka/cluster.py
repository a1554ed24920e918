"""Connections to a cluster's brokers for one attempt. Nothing is pooled, so nothing is sent after its call.

Kafka clients authenticate to any address that a cluster names, and the password must go only to listed ones. So only
kafka-python's protocol layer is used, over sockets that the gateway opens.
"""

import io
import random
import re
import socket
import struct
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

from kafka import errors as kafka_errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.protocol.metadata import ApiVersionsRequest, FindCoordinatorRequest, MetadataRequest
from kafka.protocol.producer import ProduceRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.phases import phase
from registry.adapters import errors
from registry.adapters.base import Config, Login
from registry.adapters.placeholders import invalid_field
from registry.adapters.servers import Server, cause_of, watched

# Kafka's own default for the largest request, and so for the largest batch that it can hold.
MAX_ANSWER_BYTES = 100 * 1024 * 1024

# The oldest and newest version of each request that has the fields used here. Kafka 1.0 to 4 each know one of them.
_VERSIONS = {
    ApiVersionsRequest: (0, 0),
    SaslHandshakeRequest: (1, 1),
    SaslAuthenticateRequest: (0, 1),
    MetadataRequest: (4, 8),
    FindCoordinatorRequest: (0, 2),
    ProduceRequest: (3, 7),
    FetchRequest: (4, 11),
    ListOffsetsRequest: (2, 3),
    OffsetFetchRequest: (2, 5),
    OffsetCommitRequest: (2, 7),
}
_WRITES = (ProduceRequest, OffsetCommitRequest)
# After these the broker has stored nothing, and would say the same again.
_REFUSALS = (
    kafka_errors.UnknownTopicOrPartitionError,
    kafka_errors.InvalidTopicError,
    kafka_errors.TopicAuthorizationFailedError,
    kafka_errors.GroupAuthorizationFailedError,
    kafka_errors.ClusterAuthorizationFailedError,
    kafka_errors.MessageSizeTooLargeError,
    kafka_errors.RecordListTooLargeError,
    kafka_errors.InvalidRecordError,
    kafka_errors.PolicyViolationError,
)

PORTS = {"kafka": 9092}
# A broker that does not answer must leave time for the next.
NEXT_BROKER_SECONDS = 2

# A star may stand only within the first label of a name that has at least two more.
_WILDCARD_HOST = re.compile(r"[\w-]*\*[\w-]*(\.[\w-]+)+\.[a-z][\w-]*", re.ASCII | re.IGNORECASE)


class Connection:
    """A connection to one broker, closed by `cleanup` or at the deadline. It raises subclasses of `AdapterError`."""

    def __init__(self, broker: Server, connected: socket.socket, deadline: Deadline, cleanup: ExitStack) -> None:
        self._broker, self._deadline, self._cleanup = broker, deadline, cleanup
        self._socket = watched(connected, deadline, cleanup)
        self._offered = {ApiVersionsRequest.API_KEY: (0, 0)}
        self._requests = 0

    def greet(self, config: Config, login: Login | None, connecting: Deadline) -> None:
        """Start TLS, agree on versions and authenticate, giving up at the deadline `connecting`."""
        self._socket.settimeout(max(connecting.remaining(), 0.001))
        with phase("connect"), self._broker.connecting(self._deadline):
            if config.get("tls", True):
                self._socket = self._cleanup.enter_context(self._broker.secure(self._socket, config))
            self._answers = self._cleanup.enter_context(self._socket.makefile("rb"))
            versions = self.request(ApiVersionsRequest).api_keys
            self._offered = {each.api_key: (each.min_version, each.max_version) for each in versions}
            if login:
                self._authenticate(login)
        self._socket.settimeout(None)

    def request(self, kind: Any, **fields: Any) -> Any:
        """Send one request, once. Only a write's own failure means that something may have changed."""
        request, failure = (
            kind(version=self._version_of(kind), **fields),
            errors.NoAnswer if kind in _WRITES else errors.NotSent,
        )
        self._requests += 1
        request.with_header(correlation_id=self._requests, client_id="agent-reach")
        if self._deadline.passed():
            raise errors.NotSent("Kafka did not answer in time.", code="timeout")
        try:
            self._socket.sendall(request.encode(header=True, framed=True))
            return self._answer_to(request)
        except (OSError, EOFError) as error:
            if isinstance(error, TimeoutError) or self._deadline.passed():
                raise failure("Kafka did not answer in time.", code="timeout") from None
            raise failure(f"The connection to {self._broker.authority} broke: {cause_of(error)}.") from None
        except (ValueError, IndexError, struct.error):
            cause = f"{self._broker.authority} did not answer as Kafka does. Check its port, and the setting `tls`."
            raise failure(cause, transient=False) from None

    def _answer_to(self, request: Any) -> Any:
        if (size := int.from_bytes(self._read(4))) > MAX_ANSWER_BYTES:
            raise ValueError("too large for an answer")
        answer, kind = io.BytesIO(self._read(size)), request.header.get_response_class()
        if kind.parse_header(answer).correlation_id != self._requests:
            raise ValueError("the answer to another request")
        return kind.decode(answer)

    def _read(self, size: int) -> bytes:
        if len(data := self._answers.read(size)) < size:
            raise EOFError
        return data

    def _version_of(self, kind: Any) -> int:
        (oldest, newest), (lowest, highest) = _VERSIONS[kind], self._offered.get(kind.API_KEY, (0, -1))
        if (version := min(newest, highest)) < max(oldest, lowest):
            cause = f"{self._broker.authority} offers no version of {kind.name} that is known here."
            raise errors.NotSent(cause, transient=False)
        return version

    def _authenticate(self, login: Login) -> None:
        name, user = login.config.get("mechanism", "PLAIN"), login.config["username"]
        if (answer := self.request(SaslHandshakeRequest, mechanism=name)).error_code:
            offered = ", ".join(answer.mechanisms) or "no login on this port"
            raise errors.AuthenticationRefused(f"Kafka does not take a login by {name}. It offers {offered}.")
        if name != "PLAIN":
            # SCRAM's escapes, which the library leaves out.
            user = user.replace("=", "=3D").replace(",", "=2C")
        mechanism = get_sasl_mechanism(name)(
            sasl_mechanism=name, sasl_plain_username=user, sasl_plain_password=login.secret
        )
        while not mechanism.is_done():
            answer = self.request(SaslAuthenticateRequest, auth_bytes=mechanism.auth_bytes())
            if answer.error_code:
                raise errors.AuthenticationRefused(f"Kafka refused the login: {answer.error_message}")
            try:
                mechanism.receive(bytes(answer.auth_bytes))
            except (ValueError, KeyError):
                raise errors.AuthenticationRefused("The broker did not prove that it knows the password.") from None


def raise_for(error_code: int, failure: type[errors.AdapterError] = errors.ServiceFault) -> None:
    """Raise what a broker's error code means, if it is one. `failure` is for any that is no plain refusal."""
    if not error_code:
        return
    error = kafka_errors.for_code(error_code)
    words = error.message.replace("_", " ").capitalize()
    if issubclass(error, _REFUSALS):
        raise errors.BusinessRefusal(f"Kafka refused: {words}.", status=error.message)
    raise failure(f"Kafka failed: {words}.", status=error.message)


def broker_at(address: str, field: str = "brokers") -> Server:
    """Parse `host:port`. Raises `InvalidInput`."""
    return Server.at(f"kafka://{address}", PORTS, field)


def pattern_at(address: str) -> Server:
    """Parse one of `other_brokers`, whose host may have a star. Raises `InvalidInput`."""
    broker = broker_at(address.replace("*", "x"), "other_brokers")
    if "*" not in address:
        return broker
    if not _WILDCARD_HOST.fullmatch(host := address.partition(":")[0]):
        raise invalid_field("other_brokers", "may have one *, in the first part of a name such as b*.kafka.example")
    return Server(broker.scheme, host.lower(), broker.port)


def listed_brokers(config: Config) -> list[Server]:
    return [*map(broker_at, config["brokers"]), *map(pattern_at, config.get("other_brokers", ()))]


def is_listed(broker: Server, listed: Iterable[Server]) -> bool:
    return any(
        broker.port == each.port
        and re.fullmatch(re.escape(each.host).replace(r"\*", "[a-z0-9_-]*"), broker.host, re.ASCII | re.IGNORECASE)
        for each in listed
    )


class Cluster:
    """Finds the brokers that an attempt needs, and connects to them. It raises subclasses of `AdapterError`."""

    def __init__(self, config: Config, login: Login | None, deadline: Deadline, cleanup: ExitStack) -> None:
        self._config, self._login, self._deadline, self._cleanup = config, login, deadline, cleanup
        self._connections: dict[Server, Connection] = {}
        self._named: dict[int, Server] = {}
        self._first = self._any_broker()

    def leaders(self, topic: str) -> dict[int, Server | None]:
        """Return each partition's leader, or None while its brokers are down."""
        [described] = self._metadata([(topic,)]).topics
        raise_for(described.error_code, errors.NotSent)
        return dict(sorted((each.partition_index, self._named.get(each.leader_id)) for each in described.partitions))

    def coordinator(self, group: str) -> Connection:
        answer = self._first.request(FindCoordinatorRequest, key=group)
        raise_for(answer.error_code, errors.NotSent)
        return self.connection(Server("kafka", answer.host, answer.port))

    def connection(self, broker: Server | None) -> Connection:
        if broker is None:
            raise errors.NotSent("The partition has no leader at the moment.")
        if broker not in self._connections:
            self._require_listed([broker])
            self._open(broker)
        return self._connections[broker]

    def check(self) -> None:
        """Check that every broker which the cluster names could be used."""
        self._metadata([])
        self._require_listed(self._named.values())

    def _metadata(self, topics: list[tuple[str]]) -> Any:
        answer = self._first.request(MetadataRequest, topics=topics, allow_auto_topic_creation=False)
        self._named = {each.node_id: Server("kafka", each.host, each.port) for each in answer.brokers}
        return answer

    def _require_listed(self, needed: Iterable[Server]) -> None:
        """Refuse to send the password to a broker that the service does not list."""
        listed = listed_brokers(self._config)
        if self._login and (unlisted := [each for each in needed if not is_listed(each, listed)]):
            unlisted += [each for each in self._named.values() if not is_listed(each, listed)]
            names = ", ".join(sorted({each.authority for each in unlisted}))
            cause = f"The cluster names brokers that the service does not list, so they got no login: {names}."
            cause += " If they are yours, add them to `other_brokers`."
            raise errors.NotSent(cause, code="address_refused", transient=False)

    def _any_broker(self) -> Connection:
        brokers = [broker_at(address) for address in self._config["brokers"]]
        random.shuffle(brokers)
        for broker in brokers[:-1]:
            with suppress(errors.NotSent):
                return self._open(broker, NEXT_BROKER_SECONDS)
        return self._open(brokers[-1])

    def _open(self, broker: Server, seconds: float = CONNECT_SECONDS) -> Connection:
        connecting = self._deadline.for_connecting().within(seconds)
        connection = Connection(broker, broker.connect(connecting), self._deadline, self._cleanup)
        connection.greet(self._config, self._login, connecting)
        self._connections[broker] = connection
        return connection
