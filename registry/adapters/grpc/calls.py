"""Channels to a service's checked addresses, the requests of one attempt on them, and what their statuses mean.

gRPC itself looks up no name, uses no proxy and retries nothing.
"""

import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from reach_base import exact_json
from reach_base.addresses import AddressRefused, resolve
from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.http.messages import Origin
from reach_base.http.tls import ClientCertificate
from reach_base.problems import printable
from registry.adapters import errors, servers
from registry.adapters.base import Config
from registry.adapters.grpc.messages import WELL_KNOWN

# A channel stays with the addresses that it was given, so it is replaced to follow a name that has moved.
LIFE_SECONDS = 120

HEALTH = "grpc.health.v1.Health/Check"
# The two versions have the same messages.
_REFLECTION = [f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")]

_RETRY_INFO = f"type.googleapis.com/{error_details_pb2.RetryInfo.DESCRIPTOR.full_name}"
_REFUSALS = {
    *(StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.ALREADY_EXISTS, StatusCode.PERMISSION_DENIED),
    *(StatusCode.FAILED_PRECONDITION, StatusCode.ABORTED, StatusCode.OUT_OF_RANGE, StatusCode.UNIMPLEMENTED),
}


class SharedChannel(servers.SharedConnection):
    """A channel that calls share. Whoever opened it is its first user."""

    def __init__(self, channel: grpc.Channel) -> None:
        super().__init__(channel.close, users=1)
        self.channel = channel
        self.expires = time.monotonic() + LIFE_SECONDS
        self.has_answered = False


class Channels:
    """One service's channels: one for each client certificate."""

    def __init__(self, config: Config, reply_bytes: int) -> None:
        self._config = config
        self._reply_bytes = reply_bytes
        self._channels: dict[ClientCertificate | None, SharedChannel] = {}
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def use(self, certificate: ClientCertificate | None, deadline: Deadline) -> Iterator[SharedChannel]:
        for each in list(self._channels.values()):
            if each.expires < time.monotonic():
                each.retire()
        if not ((shared := self._channels.get(certificate)) and shared.join()):
            shared = self._add(certificate, deadline)
        try:
            yield shared
        finally:
            shared.leave()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for each in list(self._channels.values()):
            each.retire()

    def _add(self, certificate: ClientCertificate | None, deadline: Deadline) -> SharedChannel:
        shared = SharedChannel(self._open(certificate, deadline))
        with self._lock:
            # Another call may have opened one meanwhile. This one then serves only its own call.
            if self._closed or ((other := self._channels.get(certificate)) and not other.retired):
                shared.retire()
            else:
                self._channels[certificate] = shared
        return shared

    def _open(self, certificate: ClientCertificate | None, deadline: Deadline) -> grpc.Channel:
        origin = Origin.of(self._config["base_url"])
        try:
            addresses = resolve(origin.host, origin.port, deadline)
        except AddressRefused as error:
            raise errors.NotSent(f"{error}.", code="address_refused", transient=False) from None
        except OSError as error:
            code = "timeout" if isinstance(error, TimeoutError) else None
            raise errors.NotSent(f"The name {origin.host} could not be resolved.", code=code) from None
        options = [
            ("grpc.default_authority", origin.authority),
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_receive_message_length", self._reply_bytes),
        ]
        if origin.scheme == "http":
            return grpc.insecure_channel(_target(addresses, origin.port), options)
        roots = self._config["ca_cert"].encode() if "ca_cert" in self._config else _system_roots()
        own = (certificate.key.encode(), certificate.chain.encode()) if certificate else (None, None)
        return grpc.secure_channel(_target(addresses, origin.port), grpc.ssl_channel_credentials(roots, *own), options)


def _target(addresses: list[str], port: int) -> str:
    """A target lists addresses of one family, so IPv4 ones are mapped when a name has both."""
    if not any(":" in address for address in addresses):
        return "ipv4:" + ",".join(f"{address}:{port}" for address in addresses)
    return "ipv6:" + ",".join(f"[{'' if ':' in address else '::ffff:'}{address}]:{port}" for address in addresses)


@cache
def _system_roots() -> bytes | None:
    """Read the system's CA file. gRPC's own list, which None selects, lacks what a company has added."""
    path = ssl.get_default_verify_paths().cafile
    return Path(path).read_bytes() if path else None


@dataclass(frozen=True, repr=False)
class Calls:
    shared: SharedChannel
    metadata: tuple[tuple[str, str], ...]
    deadline: Deadline
    reply_bytes: int

    def unary(self, method: str, request: bytes) -> bytes:
        send: Any = self.shared.channel.unary_unary(f"/{method}")
        try:
            return send(request, self.deadline.remaining(), self.metadata)
        except grpc.RpcError as failure:
            raise self._error(failure) from None

    def ping(self) -> None:
        """Raise `NotSent` unless the server answers a health check in some way.

        A failed gRPC call does not say whether it was sent, so this comes before one that must not be repeated.
        """
        try:
            replace(self, deadline=self.deadline.for_connecting().within(CONNECT_SECONDS)).unary(HEALTH, b"")
        except errors.NoAnswer as error:
            self.shared.retire()
            code = "timeout" if error.code == "timeout" else None
            raise errors.NotSent("The service could not be reached.", code=code, body=error.body) from None
        except errors.AdapterError:
            pass
        self.shared.has_answered = True

    def service_names(self) -> list[str]:
        return [each.name for each in self._reflect(list_services="*").list_services_response.service]

    def files_of(self, services: Iterable[str]) -> list[FileDescriptorProto]:
        """Fetch the services' descriptor files by reflection, with all that they import."""
        files: dict[str, FileDescriptorProto] = {}
        questions, size = [{"file_containing_symbol": name} for name in services], 0
        for question in questions:
            if question.get("file_by_filename") in files:
                continue
            for data in self._reflect(**question).file_descriptor_response.file_descriptor_proto:
                if (file := _parsed(FileDescriptorProto, data)).name in files:
                    continue
                if (size := size + len(data)) > self.reply_bytes:
                    raise errors.ServiceFault(f"Its descriptors are over {self.reply_bytes:,} bytes.", transient=False)
                files[file.name] = file
                questions += [{"file_by_filename": name} for name in file.dependency if name not in WELL_KNOWN]
        return list(files.values())

    def _reflect(self, **question: Any) -> Any:
        request = ServerReflectionRequest(**question).SerializeToString()
        for method in _REFLECTION:
            send: Any = self.shared.channel.stream_stream(method)
            answers = send(iter([request]), self.deadline.remaining(), self.metadata)
            try:
                answer = _parsed(ServerReflectionResponse, next(answers, b""))
            except grpc.RpcError as failure:
                if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
                    continue
                raise self._error(failure) from None
            finally:
                answers.cancel()
            if answer.HasField("error_response"):
                raise errors.BusinessRefusal(f"Reflection does not know {printable(*question.values())}.")
            return answer
        raise errors.BusinessRefusal("The service has no reflection, so it needs a descriptor set.")

    def _error(self, failure: grpc.RpcError) -> errors.AdapterError:
        if failure.code() is grpc.StatusCode.UNAVAILABLE:
            # The next attempt resolves the name again, and does not wait out gRPC's back-off.
            self.shared.retire()
        return error_of(failure, self.reply_bytes)


def _parsed(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise errors.ServiceFault("Its reflection gave an unreadable answer.", transient=False) from None


def error_of(failure: grpc.RpcError, reply_bytes: int) -> errors.AdapterError:
    code, text, details = failure.code(), failure.details() or "", _details(failure)
    body = {"message": text} | ({"details": details} if details else {})
    evidence: dict[str, Any] = {"status": code.name, "body": body}
    if code is StatusCode.UNAUTHENTICATED:
        return errors.AuthenticationRefused("The service did not accept the credential.", **evidence)
    if code in _REFUSALS:
        return errors.BusinessRefusal(f"The service refused the call ({code.name}).", **evidence)
    if code is StatusCode.DEADLINE_EXCEEDED:
        return errors.NoAnswer("No answer came in time.", code="timeout", status=code.name)
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        return errors.NoAnswer(f"No answer came ({code.name}).", **evidence)
    if code is StatusCode.RESOURCE_EXHAUSTED:
        if "larger than max" in text and (str(reply_bytes) in text or "Decompressed" in text):
            return errors.too_large("The reply", reply_bytes)
        # The code alone is also given when a method has run and its reply is too large to send.
        if delay := next((each.get("retry_delay") for each in details if each.get("@type") == _RETRY_INFO), None):
            seconds = max(0, float(delay.removesuffix("s")))
            return errors.Throttled("The service is getting too many requests.", retry_after=seconds, **evidence)
    return errors.ServiceFault(f"The service failed ({code.name}).", **evidence)


def _details(failure: grpc.RpcError) -> list[Any]:
    trailers: dict[str, Any] = dict(failure.trailing_metadata() or ())  # type: ignore[arg-type]
    try:
        return list(map(_readable, status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details))
    except DecodeError:
        return []


def _readable(detail: Any) -> Any:
    """Convert an error detail of a standard kind, such as BadRequest, to JSON. Any other is only named."""
    try:
        return exact_json.loads(json_format.MessageToJson(detail, preserving_proto_field_name=True))
    except (TypeError, ValueError, DecodeError, json_format.Error):
        return {"@type": detail.type_url}
