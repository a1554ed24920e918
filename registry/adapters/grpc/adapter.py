"""The gRPC adapter: finds the method, builds its message, calls it and converts the reply."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from reach_base import reply_limits
from reach_base.deadline import STEPS_BETWEEN_LOOKS, Deadline, OutOfTime, Overrun
from reach_base.phases import phase
from reach_base.problems import InvalidInput, Problem
from registry.adapters import errors, placeholders
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply, Token
from registry.adapters.grpc import messages
from registry.adapters.grpc.calls import HEALTH, Calls, Channels
from registry.adapters.grpc.settings import GrpcSettings
from registry.adapters.http import tokens
from registry.adapters.http.requests import checked_credential

# How soon a method that the server has changed is noticed.
REFLECTION_SECONDS = 60
# A health check's reply whose one field, the status, is SERVING.
_SERVING = b"\x08\x01"


class GrpcAdapter(GrpcSettings, Adapter):
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._channels = Channels(config, limits.reply_bytes)
        self._reflected: dict[str, tuple[float, DescriptorPool]] = {}

    def execute(self, attempt: Attempt) -> Reply:
        name = attempt.endpoint["method"]
        with self._calls(attempt, ping=not attempt.read_only) as calls:
            method = self._method(calls, name)
            with errors.sending_params():
                request: Any = messages.message_of(attempt.params, method.input_type)
                if missing := request.FindInitializationErrors():
                    raise InvalidInput(Problem(missing[0], "is required"))
            if attempt.deadline.passed():
                raise errors.NotSent("The time ran out before the call was sent.", code="timeout")
            data = calls.unary(name, request.SerializeToString())
            return _reply(method, data, self.limits.reply_bytes, attempt.deadline)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with self._calls(Attempt.for_probe(login, deadline)) as calls:
            try:
                status = calls.unary(HEALTH, b"")
            except errors.BusinessRefusal:
                return  # A server without the health service has still answered.
        if not status.startswith(_SERVING):
            raise errors.ServiceFault("The service's health check says that it is not serving.")

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        with self._calls(Attempt.for_probe(login, deadline), ping=True):
            pass

    def discover(self, login: Login | None, deadline: Deadline) -> tuple[list[str], list[FileDescriptorProto]]:
        """Return the server's services, apart from gRPC's own, and the files that describe them."""
        with self._calls(Attempt.for_probe(login, deadline)) as calls:
            names = [name for name in calls.service_names() if not name.startswith("grpc.")]
            self._reflected.clear()
            return names, calls.files_of(names)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        return tokens.fetch_token(self.config, login, deadline)

    def close(self) -> None:
        self._channels.close()

    @contextmanager
    def _calls(self, attempt: Attempt, *, ping: bool = False) -> Iterator[Calls]:
        credential = checked_credential(attempt.login)
        key = {"idempotency-key": attempt.idempotency_key} if attempt.idempotency_key else {}
        layers = (self.config.get("headers", {}), attempt.trace_headers, key, credential.headers)
        metadata = {name.lower(): placeholders.scalar_text(value) for layer in layers for name, value in layer.items()}
        with self._channels.use(credential.certificate, attempt.deadline.for_connecting()) as shared:
            calls = Calls(shared, tuple(metadata.items()), attempt.deadline, self.limits.reply_bytes)
            if ping or not shared.has_answered:
                with phase("connect"):
                    calls.ping()
            yield calls

    def _method(self, calls: Calls, name: str) -> MethodDescriptor:
        try:
            pool = self._stored if "descriptor_set" in self.config else self._reflect(calls, name.partition("/")[0])
            return messages.unary_method(pool, name)
        except InvalidInput as error:
            cause = f"The method cannot be called: {error}"
            raise errors.NotSent(cause, code="no_description", transient=False) from None

    @cached_property
    def _stored(self) -> DescriptorPool:
        return messages.pool_of(messages.files_in(self.config["descriptor_set"]))

    def _reflect(self, calls: Calls, service: str) -> DescriptorPool:
        if not (known := self._reflected.get(service)) or known[0] < time.monotonic():
            with errors.before_sending("The service did not describe the method."):
                pool = messages.pool_of(calls.files_of([service]))
            known = self._reflected[service] = (time.monotonic() + REFLECTION_SECONDS, pool)
        return known[1]


def _admitted(message: Any, size: int, limit: int) -> int:
    """Count the values that a message will become, and hold it to the limits. Defaults can make a tiny one large."""
    count, added = 1, 0
    for more_values, more_bytes in messages.extents(message):
        count, added = count + more_values, added + more_bytes
        if added > limit:
            raise errors.too_large("The reply, with its fields' defaults,", limit)
        if count > reply_limits.limits.max_values:
            break
    with errors.counting_values():
        reply_limits.admit(count, size + added)
    return count


def _reply(method: Any, data: bytes, limit: int, deadline: Deadline) -> Reply:
    try:
        message = GetMessageClass(method.output_type).FromString(data)
        count = _admitted(message, len(data), limit)
        whole = message.ByteSize()
        message.DiscardUnknownFields()
        left_out = "fields that the service's descriptors lack" if message.ByteSize() < whole else None
        convert = partial(messages.value_of, message)
        # Protobuf's conversion cannot be interrupted, and takes seconds for the largest reply.
        return Reply(deadline.run(convert) if count > STEPS_BETWEEN_LOOKS else convert(), truncated=left_out)
    except Overrun:
        raise OutOfTime from None
    except (DecodeError, json_format.Error, TypeError, ValueError):
        problem = f"The reply cannot be read as a {method.output_type.full_name}."
        raise errors.unusable(problem) from None
