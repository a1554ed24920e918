"""The DRF classes that every REST view uses: authentication, permissions, parser, renderer and exception handler.

Input is validated with JSON Schema instead of serializers, since MCP and the WebSocket use the same schemas.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

from django.core.exceptions import TooManyFieldsSent
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponseBase
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.permissions import BasePermission
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reach_base import exact_json
from reach_base.problems import Problem
from reach_base.schemas import Schema, object_schema
from registry.access.keys import person_with_key
from registry.models import Person
from registry.snapshot import Snapshot, current_snapshot
from routing.api import http
from routing.calls import history
from routing.calls.envelope import Envelope, awaiting_receipt
from routing.calls.errors import Failure, Refusal, forbidden
from routing.calls.gate.authentication import authenticate
from routing.calls.request import malformed
from routing.calls.states import UNFINISHED
from routing.policy.caller import Caller, Decision

# For each JSON type that a query parameter can have: how it is written, and what converts it.
_QUERY_TYPES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "integer": (r"-?[0-9]{1,18}", int),
    "number": (r"-?[0-9]{1,18}(\.[0-9]{1,18})?", Decimal),
    "boolean": ("true|false", "true".__eq__),
}


class KeyAuthentication(BaseAuthentication):
    """Authenticates a request by the key in its `Authorization` header."""

    def identify(self, key: str) -> tuple[Any, Any]:
        """Return `request.user` and `request.auth`. Raises `Refusal`."""
        raise NotImplementedError

    def authenticate(self, request: Request) -> tuple[Any, Any]:
        try:
            return self.identify(_key_of(request))
        except (Refusal, DatabaseError) as error:
            # After any other exception, DRF would authenticate again when `request.user` is next read.
            raise exceptions.AuthenticationFailed from error


class AgentAuthentication(KeyAuthentication):
    """An agent's key, a task token or a personal key."""

    def identify(self, key: str) -> tuple[Caller, Snapshot]:
        snapshot = current_snapshot()
        return authenticate(snapshot, key), snapshot


class PersonAuthentication(KeyAuthentication):
    """A person's key, from `reach key --user NAME`."""

    def identify(self, key: str) -> tuple[Person, None]:
        if person := person_with_key(key):
            return person, None
        hint = "Send 'Authorization: Bearer <key>' with a key from `reach key --user NAME`."
        raise Refusal(401, Failure("unauthenticated", "This needs a person's key.", hint, "authentication"))


def _key_of(request: Request) -> str:
    return http.bearer_in(request.META.get("HTTP_AUTHORIZATION", ""))


def permission(allows: Callable[[Any], object], reason: str, error_code: str = "not_permitted") -> type[BasePermission]:
    """Make a permission class that admits the people whom `allows` accepts, and tells the others `reason`."""

    class Permission(BasePermission):
        message, code = reason, error_code

        def has_permission(self, request: Request, view: APIView) -> bool:
            return bool(allows(request.user))

    return Permission


class ExactJSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        """The server has already read the body into the environ, up to the size limit."""
        return http.json_body(parser_context["request"].META)


class ExactJSONRenderer(BaseRenderer):
    media_type, format, charset = "application/json", "json", None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return exact_json.dumps(data)


class AlwaysJSON(BaseContentNegotiation):
    """Ignores `Content-Type` and `Accept`."""

    def select_parser(self, request: Request, parsers: Any) -> BaseParser:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> tuple[BaseRenderer, str]:
        return renderers[0], renderers[0].media_type


def exception_handler(error: BaseException | None, context: dict[str, Any]) -> Response | None:
    """Record a refused request in the history, and answer with its envelope. Leaves unexpected errors to the server."""
    match error:
        case exceptions.MethodNotAllowed():
            allowed = ", ".join(context["view"].allowed_methods)
            message = "This route does not take that method."
            failure = Failure("method_not_allowed", message, f"Use {allowed}.", "request")
            return Response(http.refusal_envelope(Refusal(405, failure)), 405, headers={"Allow": allowed})
        case exceptions.AuthenticationFailed():
            error = error.__cause__
        case exceptions.PermissionDenied():
            error = forbidden(Decision([str(error.detail)], code=str(error.get_codes())))
        case TooManyFieldsSent():
            error = malformed(Problem("query", "has too many parameters"))
    if not isinstance(error, Refusal | DatabaseError):
        return None
    user = context["request"].user
    caller, actor = (user, "") if isinstance(user, Caller) else (None, str(user or ""))
    return refusal_reply(history.recorded(error, caller, actor), about_earlier_call="task_id" in context["kwargs"])


class ReachView(APIView):
    """The base of every REST view. `openapi.ReachSchema` describes a route from these attributes."""

    authentication_classes: Any = []
    permission_classes: Any = []
    parser_classes = [ExactJSONParser]
    renderer_classes = [ExactJSONRenderer]
    content_negotiation_class: Any = AlwaysJSON
    http_method_names = ["get", "post", "head"]

    # The route's section in the description.
    tag = ""
    # The JSON Schema of the body, and of each query parameter.
    body_schema: dict[str, Any] | None = None
    query_schemas: dict[str, dict[str, Any]] = {}

    @property
    def default_response_headers(self) -> dict[str, str]:
        return dict(http.REPLY_HEADERS)

    def get_exception_handler(self) -> Any:
        return exception_handler

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        """Dispatch as usual, then break DRF's reference cycles. They would keep hundreds of large bodies in memory."""
        reply = super().dispatch(request, *args, **kwargs)
        del self.response
        self.request.parser_context = {}
        return _render(reply) if isinstance(reply, Response) else reply

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Refuse a wrong method before the key is checked. DRF would do it afterwards."""
        if request.method not in self.allowed_methods:
            raise exceptions.MethodNotAllowed(str(request.method))
        super().initial(request, *args, **kwargs)

    def read_body(self) -> Any:
        """Return the parsed body, checked against `body_schema` if the view has one."""
        # DRF takes a body that is missing, or that the server dropped for its size, as `{}` without asking the parser.
        body = self.request.data if self.request.stream else http.json_body(self.request.META)
        if self.body_schema and (problems := Schema(self.body_schema).problems(body)):
            raise malformed(*problems)
        return body

    def read_query(self, lists: Collection[str] = ()) -> dict[str, Any]:
        """Return the query, typed and checked by `query_schemas`. Repeats of a name in `lists` are joined by commas."""
        values = {
            name: _typed(",".join(texts) if name in lists else texts[-1], self.query_schemas.get(name, {}))
            for name, texts in self.request.query_params.lists()
        }
        if problems := exact_json.value_problems(values) or Schema(object_schema(self.query_schemas)).problems(values):
            raise malformed(*problems)
        return values


def _typed(text: str, schema: dict[str, Any]) -> Any:
    """Convert text to the schema's type. Text that is not of that type is left for the schema to refuse."""
    pattern, convert = _QUERY_TYPES.get(schema.get("type", ""), ("", str))
    return convert(text) if re.fullmatch(pattern, text) else text


class AgentView(ReachView):
    authentication_classes = [AgentAuthentication]

    @property
    def caller(self) -> Caller:
        return cast(Caller, self.request.user)

    @property
    def snapshot(self) -> Snapshot:
        """The registry as it was when the caller was authenticated."""
        return cast(Snapshot, self.request.auth)

    def authenticate_again(self) -> tuple[Caller, Snapshot]:
        """For after a wait, during which the key may have been revoked. Raises `Refusal`."""
        return AgentAuthentication().identify(_key_of(self.request))


class PersonView(ReachView):
    authentication_classes = [PersonAuthentication]
    tag = "People"

    @property
    def person(self) -> Person:
        return cast(Person, self.request.user)


@dataclass(frozen=True)
class Wait:
    """Asks the server to wait, without a thread, until the call ends or the time is up, and then to send `reply()`."""

    task_id: str
    seconds: float
    reply: Callable[[], Response]
    until_held: bool = False

    def then(self) -> Response:
        return rendered(self.reply())


class EnvelopeReply(Response):
    """A call's envelope: 200 if the call has ended, and otherwise 202 with the address to poll."""

    def __init__(self, envelope: Envelope, wait: Wait | None = None) -> None:
        status, headers = http.status_and_headers(envelope)
        super().__init__(envelope, status, headers=headers)
        self.receipt_for = awaiting_receipt(envelope)
        self.wait = wait if envelope["status"] in UNFINISHED else None


def refusal_reply(refusal: Refusal, about_earlier_call: bool = False) -> Response:
    return Response(
        http.refusal_envelope(refusal, about_earlier_call), refusal.status, headers=http.refusal_headers(refusal)
    )


def rendered(reply: Any) -> Response:
    """Finish a reply that was made outside a view, as the view's dispatch would have."""
    reply.accepted_renderer, reply.accepted_media_type = ExactJSONRenderer(), ExactJSONRenderer.media_type
    reply.renderer_context = {}
    for name, value in http.REPLY_HEADERS.items():
        reply[name] = value
    return _render(reply)


def _render(reply: Any) -> Response:
    reply.render()
    reply.renderer_context.clear()  # It refers back to the reply.
    return reply


def no_such_route() -> Response:
    return rendered(refusal_reply(Refusal(404, http.NO_SUCH_ROUTE)))


def internal_error() -> Response:
    return rendered(refusal_reply(Refusal(500, http.FAILED_UNEXPECTEDLY)))
