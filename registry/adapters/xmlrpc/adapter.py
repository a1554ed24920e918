"""One XML-RPC call, and its result or fault."""

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any
from xmlrpc.client import Fault

from reach_base.http.messages import Response
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.http import outcomes
from registry.adapters.http.config_schemas import table
from registry.adapters.method_calls import ARGUMENTS, METHOD, MethodCalls, filled, service_schema, with_secret
from registry.adapters.placeholders import problems_of
from registry.adapters.remote_calls import declared_charset, sending_params, xml_text_problems
from registry.adapters.xmlrpc import messages

# Internal, application, system and transport errors, by the fault code convention that servers share.
_CRASHES = (-32603, -32500, -32400, -32300)
# How the servers of Python, Ruby and Java report an exception that nothing caught.
_UNCAUGHT = re.compile(
    r"<(class|type) '|Traceback \(most recent call last\)|Uncaught exception|Failed to invoke method|javax?\.[a-z]+\."
)


class XmlRpcAdapter(MethodCalls):
    name = "xmlrpc"
    description = "XML-RPC services"
    service_schema = service_schema("XML-RPC")
    endpoint_schema = object_schema(
        {
            "method": METHOD | {"pattern": r"^[\w.:/-]+$"},
            "arguments": ARGUMENTS,
            "types": table(
                "Types",
                "For parameters, or fields inside them, whose type JSON lacks: {due: dateTime, scan: base64}.",
                {"type": "string", "enum": list(messages.TYPES)},
            ),
        },
        "method",
    )

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        unfit = problems_of(messages.typed, dict(endpoint), {})
        return [*super().check_endpoint(endpoint, input_schema), *unfit, *xml_text_problems(dict(endpoint))]

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        unfit = problems_of(messages.typed, dict(params), endpoint.get("types", {}))
        return [*super().check_params(endpoint, params), *unfit, *xml_text_problems(dict(params))]

    def execute(self, attempt: Attempt) -> Reply:
        with sending_params():
            params = messages.typed(dict(attempt.params), attempt.endpoint.get("types", {}))
        template = attempt.endpoint.get("arguments")
        arguments = filled(template, params) if template is not None else [params] if params else []
        body = messages.call(attempt.endpoint["method"], list(with_secret(arguments, attempt)))
        request = self.request(attempt, "POST", "", {"Content-Type": "text/xml", "Accept": "text/xml"}, body)
        return self.exchange(request, attempt, lambda response: self._reply_of(response, attempt))

    def _reply_of(self, response: Response, attempt: Attempt) -> Reply:
        fault_with_400 = response.status == HTTPStatus.BAD_REQUEST and b"<fault>" in response.body
        if response.status >= HTTPStatus.MULTIPLE_CHOICES and not fault_with_400:
            raise outcomes.status_error(response)
        try:
            return Reply(messages.result(response.body, declared_charset(response)))
        except Fault as fault:
            code, text = fault.faultCode, fault.faultString
            crashed = code in _CRASHES or bool(_UNCAUGHT.match(str(text)))
            said = {"code": code, "message": text}
            raise self.fault(code, said, response, crashed=crashed, read_only=attempt.read_only) from None
        except messages.Unreadable:
            raise outcomes.unexpected_reply(response, "The reply is not an XML-RPC response.") from None
