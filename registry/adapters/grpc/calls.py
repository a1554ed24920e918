"""The requests of one attempt, all on one channel and under one deadline."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.problems import printable
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    ServiceFault,
    Throttled,
    too_large,
)
from registry.adapters.grpc.channels import Line
from registry.adapters.grpc.messages import WELL_KNOWN

HEALTH = "grpc.health.v1.Health/Check"
# The two versions have the same messages.
_REFLECTION = [f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")]


_RETRY_INFO = f"type.googleapis.com/{error_details_pb2.RetryInfo.DESCRIPTOR.full_name}"
_REFUSALS = {
    *(StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.ALREADY_EXISTS, StatusCode.PERMISSION_DENIED),
    *(StatusCode.FAILED_PRECONDITION, StatusCode.ABORTED, StatusCode.OUT_OF_RANGE, StatusCode.UNIMPLEMENTED),
}


@dataclass(frozen=True, repr=False)
class Calls:
    line: Line
    metadata: tuple[tuple[str, str], ...]
    deadline: Deadline
    reply_bytes: int

    def unary(self, method: str, request: bytes) -> bytes:
        send: Any = self.line.channel.unary_unary(f"/{method}")
        try:
            return send(request, self.deadline.remaining(), self.metadata)
        except grpc.RpcError as failure:
            raise self._error(failure) from None

    def knock(self) -> None:
        """Raises `NotSent` unless the server answers a health check, in whatever way.

        A failed call does not say whether it left, so this comes before one that must not be repeated.
        """
        try:
            replace(self, deadline=self.deadline.for_connecting().within(CONNECT_SECONDS)).unary(HEALTH, b"")
        except NoAnswer as error:
            self.line.retired = True
            code = "timeout" if error.code == "timeout" else None
            raise NotSent("The service could not be reached.", code=code, body=error.body) from None
        except AdapterError:
            pass
        self.line.has_answered = True

    def service_names(self) -> list[str]:
        return [each.name for each in self._reflect(list_services="*").list_services_response.service]

    def files_of(self, services: Iterable[str]) -> list[FileDescriptorProto]:
        """With all that they import."""
        files: dict[str, FileDescriptorProto] = {}
        questions, size = [{"file_containing_symbol": name} for name in services], 0
        for question in questions:
            if question.get("file_by_filename") in files:
                continue
            for data in self._reflect(**question).file_descriptor_response.file_descriptor_proto:
                if (file := _parsed(FileDescriptorProto, data)).name in files:
                    continue
                if (size := size + len(data)) > self.reply_bytes:
                    raise ServiceFault(f"Its descriptors are over {self.reply_bytes:,} bytes.", transient=False)
                files[file.name] = file
                questions += [{"file_by_filename": name} for name in file.dependency if name not in WELL_KNOWN]
        return list(files.values())

    def _reflect(self, **question: Any) -> Any:
        request = ServerReflectionRequest(**question).SerializeToString()
        for method in _REFLECTION:
            send: Any = self.line.channel.stream_stream(method)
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
                raise BusinessRefusal(f"Reflection does not know {printable(*question.values())}.")
            return answer
        raise BusinessRefusal("The service has no reflection, so it needs a descriptor set.")

    def _error(self, failure: grpc.RpcError) -> AdapterError:
        if failure.code() is grpc.StatusCode.UNAVAILABLE:
            # The next attempt resolves the name again, and does not wait out gRPC's back-off.
            self.line.retired = True
        return error_of(failure, self.reply_bytes)


def _parsed(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ServiceFault("Its reflection gave an unreadable answer.", transient=False) from None


def error_of(failure: grpc.RpcError, reply_bytes: int) -> AdapterError:
    code, text, details = failure.code(), failure.details() or "", _details(failure)
    body = {"message": text} | ({"details": details} if details else {})
    evidence: dict[str, Any] = {"status": code.name, "body": body}
    if code is StatusCode.UNAUTHENTICATED:
        return AuthenticationRefused("The service did not accept the credential.", **evidence)
    if code in _REFUSALS:
        return BusinessRefusal(f"The service refused the call ({code.name}).", **evidence)
    if code is StatusCode.DEADLINE_EXCEEDED:
        return NoAnswer("No answer came in time.", code="timeout", status=code.name)
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        return NoAnswer(f"No answer came ({code.name}).", **evidence)
    if code is StatusCode.RESOURCE_EXHAUSTED:
        if "larger than max" in text and (str(reply_bytes) in text or "Decompressed" in text):
            return too_large("The reply", reply_bytes)
        # The code alone is also given when a method has run and its reply is too large to send.
        if delay := next((each.get("retry_delay") for each in details if each.get("@type") == _RETRY_INFO), None):
            seconds = max(0, float(delay.removesuffix("s")))
            return Throttled("The service is getting too many requests.", retry_after=seconds, **evidence)
    return ServiceFault(f"The service failed ({code.name}).", **evidence)


def _details(failure: grpc.RpcError) -> list[Any]:
    trailers: dict[str, Any] = dict(failure.trailing_metadata() or ())  # type: ignore[arg-type]
    try:
        return list(map(_readable, status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details))
    except DecodeError:
        return []


def _readable(detail: Any) -> Any:
    """The standard kinds, such as BadRequest, are written out. Any other is only named."""
    try:
        return exact_json.loads(json_format.MessageToJson(detail, preserving_proto_field_name=True))
    except (TypeError, ValueError, DecodeError, json_format.Error):
        return {"@type": detail.type_url}
