"""The XML-RPC adapter: posts one call, and reads its result or fault."""

import re
from http import HTTPStatus
from xmlrpc.client import Fault

from reach_base.http.messages import Response
from registry.adapters import errors, rpc
from registry.adapters.base import Attempt, Reply
from registry.adapters.http import outcomes
from registry.adapters.xmlrpc import messages
from registry.adapters.xmlrpc.settings import XmlRpcSettings

# Internal, application, system and transport errors, by the fault code convention that servers share.
_CRASHES = (-32603, -32500, -32400, -32300)
# How the servers of Python, Ruby and Java report an exception that nothing caught.
_UNCAUGHT = re.compile(
    r"<(class|type) '|Traceback \(most recent call last\)|Uncaught exception|Failed to invoke method|javax?\.[a-z]+\."
)


class XmlRpcAdapter(XmlRpcSettings, rpc.RpcAdapter):
    def execute(self, attempt: Attempt) -> Reply:
        with errors.sending_params():
            params = messages.typed(dict(attempt.params), attempt.endpoint.get("types", {}))
        template = attempt.endpoint.get("arguments")
        arguments = rpc.filled(template, params) if template is not None else [params] if params else []
        body = messages.call(attempt.endpoint["method"], list(rpc.with_secret(arguments, attempt)))
        headers = {"Content-Type": "text/xml", "Accept": "text/xml"}
        return self.http.exchange(attempt, body, headers, lambda response: self._reply_of(response, attempt))

    def _reply_of(self, response: Response, attempt: Attempt) -> Reply:
        fault_with_400 = response.status == HTTPStatus.BAD_REQUEST and b"<fault>" in response.body
        if response.status >= HTTPStatus.MULTIPLE_CHOICES and not fault_with_400:
            raise outcomes.status_error(response)
        try:
            return Reply(messages.result(response.body, rpc.declared_charset(response)))
        except Fault as fault:
            code, text = fault.faultCode, fault.faultString
            crashed = code in _CRASHES or bool(_UNCAUGHT.match(str(text)))
            details = {"code": code, "message": text}
            raise self.fault(code, details, response, crashed=crashed, read_only=attempt.read_only) from None
        except messages.Unreadable:
            raise outcomes.unexpected_reply(response, "The reply is not an XML-RPC response.") from None
