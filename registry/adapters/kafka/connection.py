"""A connection to one broker, for one attempt.

The libraries' own clients connect and log in to any address that a cluster names. So only kafka-python's protocol
layer is used, over a socket that the gateway has opened.
"""

import io
import socket
import struct
from contextlib import ExitStack
from typing import Any

from kafka import errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.protocol.metadata import ApiVersionsRequest, FindCoordinatorRequest, MetadataRequest
from kafka.protocol.producer import ProduceRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from reach_base import sockets
from reach_base.deadline import Deadline
from reach_base.phases import phase
from registry.adapters.base import Config, Login
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    ServiceFault,
)
from registry.adapters.servers import Server, cause_of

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
    errors.UnknownTopicOrPartitionError,
    errors.InvalidTopicError,
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidRecordError,
    errors.PolicyViolationError,
)


class Connection:
    """It is closed by `cleanup`, or cut off at the deadline. Its methods raise subclasses of `AdapterError`."""

    def __init__(self, broker: Server, connected: socket.socket, deadline: Deadline, cleanup: ExitStack) -> None:
        self._broker, self._deadline, self._cleanup = broker, deadline, cleanup
        self._socket = cleanup.enter_context(connected)
        cleanup.enter_context(sockets.cut_off_at(deadline, connected))
        self._offered = {ApiVersionsRequest.API_KEY: (0, 0)}
        self._requests = 0

    def greet(self, config: Config, login: Login | None, connecting: Deadline) -> None:
        """Start TLS, agree on versions and log in. A broker that stays silent is given up on when `connecting` ends."""
        self._socket.settimeout(max(connecting.remaining(), 0.001))
        with phase("connect"), self._broker.connecting(self._deadline):
            if config.get("tls", True):
                self._socket = self._cleanup.enter_context(self._broker.secure(self._socket, config))
            self._answers = self._cleanup.enter_context(self._socket.makefile("rb"))
            versions = self.ask(ApiVersionsRequest).api_keys
            self._offered = {each.api_key: (each.min_version, each.max_version) for each in versions}
            if login:
                self._log_in(login)
        self._socket.settimeout(None)

    def ask(self, kind: Any, **fields: Any) -> Any:
        """Send one request, once. Only a write's own failure means that something may have changed."""
        request, failure = kind(version=self._version_of(kind), **fields), NoAnswer if kind in _WRITES else NotSent
        self._requests += 1
        request.with_header(correlation_id=self._requests, client_id="agent-reach")
        if self._deadline.passed():
            raise NotSent("Kafka did not answer in time.", code="timeout")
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
            raise NotSent(
                f"{self._broker.authority} offers no version of {kind.name} that is known here.", transient=False
            )
        return version

    def _log_in(self, login: Login) -> None:
        name, user = login.config.get("mechanism", "PLAIN"), login.config["username"]
        if (answer := self.ask(SaslHandshakeRequest, mechanism=name)).error_code:
            offered = ", ".join(answer.mechanisms) or "no login on this port"
            raise AuthenticationRefused(f"Kafka does not take a login by {name}. It offers {offered}.")
        if name != "PLAIN":
            # SCRAM's escapes, which the library leaves out.
            user = user.replace("=", "=3D").replace(",", "=2C")
        mechanism = get_sasl_mechanism(name)(
            sasl_mechanism=name, sasl_plain_username=user, sasl_plain_password=login.secret
        )
        while not mechanism.is_done():
            answer = self.ask(SaslAuthenticateRequest, auth_bytes=mechanism.auth_bytes())
            if answer.error_code:
                raise AuthenticationRefused(f"Kafka refused the login: {answer.error_message}")
            try:
                mechanism.receive(bytes(answer.auth_bytes))
            except (ValueError, KeyError):
                raise AuthenticationRefused("The broker did not prove that it knows the password.") from None


def raise_for(error_code: int, failure: type[AdapterError] = ServiceFault) -> None:
    """Raise what a broker's error code means, if it is one. `failure` is for any that is no plain refusal."""
    if not error_code:
        return
    error = errors.for_code(error_code)
    words = error.message.replace("_", " ").capitalize()
    if issubclass(error, _REFUSALS):
        raise BusinessRefusal(f"Kafka refused: {words}.", status=error.message)
    raise failure(f"Kafka failed: {words}.", status=error.message)
