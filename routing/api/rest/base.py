"""What every REST view shares: keys, exact JSON, and the envelope for every error."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from django.db import Error as DatabaseError
from django.http import HttpResponse
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.views import APIView

from reach_base import exact_json
from reach_base.schemas import Schema
from registry.access.keys import person_with_key
from registry.models import Person
from registry.snapshot import Snapshot, current_snapshot
from routing.api.http import FAILED_UNEXPECTEDLY, NO_SUCH_ROUTE, bearer_in, json_body, refusal_headers
from routing.calls import history
from routing.calls.envelope import Envelope, awaiting_receipt, envelope_without_call
from routing.calls.errors import Failure, Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.request import malformed
from routing.calls.states import UNFINISHED, Status
from routing.policy.caller import Caller

logger = logging.getLogger(__name__)


class JsonReply(HttpResponse):
    def __init__(self, value: Any, status: int = 200) -> None:
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        super().__init__(exact_json.dumps(value), content_type="application/json", status=status, headers=headers)


@dataclass(frozen=True)
class Wait:
    """Asks the server to hold a reply, without a thread, until the call ends or the time is up."""

    task_id: str
    seconds: float
    then: Callable[[], HttpResponse]
    until_held: bool = False


class EnvelopeReply(JsonReply):
    def __init__(self, envelope: Envelope, wait: Wait | None = None) -> None:
        unfinished = envelope["status"] in UNFINISHED
        super().__init__(envelope, 202 if unfinished else 200)
        self.receipt_for = awaiting_receipt(envelope)
        self.wait = wait if unfinished else None
        if unfinished:
            self["Location"] = f"/v1/tasks/{envelope['task_id']}"


class ReachView(APIView):
    caller: Caller | None = None
    person: Person | None = None

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Replies are always JSON and the gate authenticates, so DRF has nothing to parse, negotiate or check."""
        method = request.method.lower()
        try:
            if method == "options" or method not in self.http_method_names or not hasattr(self, method):
                raise MethodNotAllowed(request.method)
            return getattr(self, method)(request, *args, **kwargs)
        except Exception as error:
            return self.handle_exception(error)

    def authenticate_agent(self) -> tuple[Snapshot, Caller]:
        snapshot = current_snapshot()
        self.caller = authenticate(snapshot, self._bearer())
        return snapshot, self.caller

    def authenticate_person(self) -> Person:
        self.person = person_with_key(self._bearer())
        if self.person is None:
            hint = "Send 'Authorization: Bearer <key>' with a key from `reach key --user NAME`."
            raise Refusal(401, Failure("unauthenticated", "This needs a person's key.", hint, "authentication"))
        return self.person

    def json_body(self, schema: Schema | None = None) -> Any:
        body = json_body(self.request.META)
        if schema and (problems := schema.problems(body)):
            raise malformed(*problems)
        return body

    def query(self, schema: Schema, lists: Collection[str] = ()) -> dict[str, str]:
        """The names in `lists` may be repeated, which is read as one value with commas."""
        values: dict[str, str] = {}
        for name, value in parse_qsl(self.request.META.get("QUERY_STRING", ""), keep_blank_values=True):
            values[name] = f"{values[name]},{value}" if name in lists and name in values else value
        if problems := exact_json.value_problems(values) or schema.problems(values):
            raise malformed(*problems)
        return values

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, MethodNotAllowed):
            allowed = ", ".join(method for method in self.allowed_methods if method != "OPTIONS")
            reply = error_reply(405, "method_not_allowed", "This route does not take that method.", f"Use {allowed}.")
            reply["Allow"] = allowed
            return reply
        if not isinstance(exc, Refusal | DatabaseError):
            raise exc
        return refusal_reply(history.recorded(exc, self.caller, str(self.person or "")), "task_id" in self.kwargs)

    def _bearer(self) -> str:
        return bearer_in(self.request.META.get("HTTP_AUTHORIZATION", ""))


def refusal_reply(refusal: Refusal, about_earlier_call: bool = False) -> JsonReply:
    """For a refusal that is in the history."""
    envelope = refusal.envelope
    assert envelope
    if about_earlier_call and refusal.status != 409:
        # Not being told about a call must not read as "it changed nothing".
        envelope["error"] = envelope["error"] | {"side_effect": "unknown"}
    reply = JsonReply(envelope, refusal.status)
    for name, value in refusal_headers(refusal).items():
        reply[name] = value
    return reply


def error_reply(status: int, code: str, message: str, hint: str, **more: Any) -> JsonReply:
    return _failure_reply(status, Failure(code, message, hint, "request", **more))


def _failure_reply(status: int, failure: Failure) -> JsonReply:
    return JsonReply(envelope_without_call(None, Status.FAILED.value, failure.as_json()), status)


def no_such_route() -> HttpResponse:
    return _failure_reply(404, NO_SUCH_ROUTE)


def internal_error() -> HttpResponse:
    return _failure_reply(500, FAILED_UNEXPECTEDLY)
