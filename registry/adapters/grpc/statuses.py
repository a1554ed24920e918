"""What a gRPC status means for an attempt."""

from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from reach_base import exact_json
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    ServiceFault,
    Throttled,
)
from registry.adapters.payloads import too_large

_RETRY_INFO = f"type.googleapis.com/{error_details_pb2.RetryInfo.DESCRIPTOR.full_name}"
_REFUSALS = {
    *(StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.ALREADY_EXISTS, StatusCode.PERMISSION_DENIED),
    *(StatusCode.FAILED_PRECONDITION, StatusCode.ABORTED, StatusCode.OUT_OF_RANGE, StatusCode.UNIMPLEMENTED),
}


def error_of(failure: grpc.RpcError, reply_bytes: int) -> AdapterError:
    code, text, details = failure.code(), failure.details() or "", _details(failure)
    body = {"message": text} | ({"details": details} if details else {})
    said: dict[str, Any] = {"status": code.name, "body": body}
    if code is StatusCode.UNAUTHENTICATED:
        return AuthenticationRefused("The service did not accept the credential.", **said)
    if code in _REFUSALS:
        return BusinessRefusal(f"The service refused the call ({code.name}).", **said)
    if code is StatusCode.DEADLINE_EXCEEDED:
        return NoAnswer("No answer came in time.", code="timeout", status=code.name)
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        return NoAnswer(f"No answer came ({code.name}).", **said)
    if code is StatusCode.RESOURCE_EXHAUSTED:
        if "larger than max" in text and (str(reply_bytes) in text or "Decompressed" in text):
            return too_large("The reply", reply_bytes)
        # The code alone is also given when a method has run and its reply is too large to send.
        if delay := next((each.get("retry_delay") for each in details if each.get("@type") == _RETRY_INFO), None):
            seconds = max(0, float(delay.removesuffix("s")))
            return Throttled("The service is getting too many requests.", retry_after=seconds, **said)
    return ServiceFault(f"The service failed ({code.name}).", **said)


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
