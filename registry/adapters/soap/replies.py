"""What a reply means: a result, or a fault that says whether the service may have acted."""

import base64
from dataclasses import replace
from email import message_from_bytes, policy
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from reach_base.http.messages import Response
from reach_base.problems import InvalidInput
from reach_base.reply_limits import admit_xml
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, ServiceFault
from registry.adapters.http import outcomes
from registry.adapters.http.content import Unexpected, counting_values
from registry.adapters.remote_calls import declared_charset, in_doubt, names_a_crash
from registry.adapters.soap.documents import parse
from registry.adapters.soap.reading import Reader
from registry.adapters.soap.requests import ENVELOPES
from registry.adapters.soap.types import local_name
from registry.adapters.soap.wsdl import Call

HEADERS_KEY = "@headers"

_LOGIN_CODES = {"FailedAuthentication", "InvalidSecurity", "InvalidSecurityToken", "FailedCheck"}
# By the specification, the message was at fault and was not processed.
_REFUSAL_CODES = {"Client", "Sender", "VersionMismatch", "MustUnderstand", "DataEncodingUnknown"}


def reply_of(response: Response, call: Call, config: Config, limit: int, attempt: Attempt) -> Reply:
    envelope, left_out = envelope_of(response)
    body = None if envelope is None else envelope.find("{*}Body")
    fault = None if body is None else body.find(body.tag.removesuffix("Body") + "Fault")
    turned_away = response.status == HTTPStatus.UNAUTHORIZED or response.is_throttling
    if turned_away or (fault is None and response.status >= HTTPStatus.MULTIPLE_CHOICES):
        raise outcomes.status_error(response)
    if not response.body and (response.status != HTTPStatus.OK or not _output(call)):
        return Reply(None)
    try:
        if body is None:
            raise Unexpected("is not a SOAP envelope")
        reader = Reader(call.types, envelope, call.encoded, limit, attempt.deadline)
        if fault is not None:
            raise _error(fault, reader, call, config, response.status, attempt.read_only)
        return Reply(_result(envelope, body, reader, call), truncated=left_out)
    except Unexpected as cause:
        raise outcomes.unexpected_reply(response, f"The reply {cause}.") from None


def envelope_of(response: Response) -> tuple[Any, str | None]:
    """None if the reply is not one. Also says what was left out of it."""
    attachments: dict[str, bytes] = {}
    if response.headers.get("content-type", "").lower().startswith("multipart/related"):
        response, attachments = _parts(response)
    with counting_values():
        admit_xml(response.body)
    try:
        root = parse(response.body, declared_charset(response))
    except InvalidInput:
        return None, None
    used: set[str] = set()
    for node in list(root.iter("{http://www.w3.org/2004/08/xop/include}Include")):
        if (name := f"<{unquote(node.get('href', '').removeprefix('cid:'))}>") not in attachments.keys() - used:
            return None, None
        used.add(name)
        node.getparent().text = base64.b64encode(attachments[name]).decode()
        node.getparent().remove(node)
    is_envelope = root.tag in (f"{{{namespace}}}Envelope" for namespace in ENVELOPES.values())
    return root if is_envelope else None, "attachments that are not MTOM" if attachments.keys() - used else None


def _parts(response: Response) -> tuple[Response, dict[str, bytes]]:
    head = f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode("latin-1")
    message: Any = message_from_bytes(head + response.body, policy=policy.compat32)
    parts = [part for part in message.walk() if not part.is_multipart()]
    if not (root := next((part for part in parts if part["Content-ID"] == message.get_param("start")), None)):
        root = parts[0] if parts else message
    others = {str(part["Content-ID"]).strip(): part.get_payload(decode=True) for part in parts if part is not root}
    headers = {"content-type": str(root["Content-Type"])}
    return replace(response, headers=headers, body=root.get_payload(decode=True) or b""), others


def _output(call: Call) -> Any:
    return call.operation.output and call.operation.output.body


def _result(envelope: Any, body: Any, reader: Reader, call: Call) -> Any:
    element = _output(call)
    if element and element.qname == body.tag:
        value = reader.value(body, element.type)
    elif len(body):
        value = reader.value(body[0], element.type if element else None)
        value = value if isinstance(value, dict) else {local_name(body[0]): value} if element else None
    elif element and call.operation.style != "rpc":
        raise Unexpected("has an empty body")
    else:
        value = None
    declared = call.operation.output and call.operation.output.header
    kinds = {each.name: each.type for _, each in declared.type.elements} if declared else {}
    nodes = (node for node in envelope.iterfind("{*}Header/*") if local_name(node) in kinds)
    headers = {local_name(node): reader.value(node, kinds[local_name(node)]) for node in nodes}
    return (value or {}) | {HEADERS_KEY: headers} if headers else value


def _error(fault: Any, reader: Reader, call: Call, config: Config, status: int, read_only: bool) -> AdapterError:
    nodes = [*fault.iterfind("{*}faultcode"), *fault.iterfind("{*}Code//{*}Value")]
    codes = [(node.text or "").strip().rpartition(":")[2] for node in nodes] or [""]
    body = {"code": ".".join(codes), "message": fault.findtext("{*}faultstring") or fault.findtext("{*}Reason/*")}
    detail = next((node for node in fault if local_name(node).lower() == "detail"), None)
    if detail is not None and (value := reader.value(detail)):
        body["detail"] = value
    steps = body["code"].split(".")
    said: dict[str, Any] = {"status": status, "body": body}
    if _LOGIN_CODES.intersection(steps) or _listed(steps, config.get("login_codes", ())):
        return AuthenticationRefused("The service did not accept the credential.", **said)
    # Many toolkits blame the server for every fault. One that the WSDL declares is an answer, though maybe a late one.
    declared = [] if detail is None else [name for name in map(local_name, detail) if name in call.fault_names]
    refusals = config.get("refusal_codes", ())
    if not (_listed(steps, refusals) or any(name in refusals for name in declared)):
        crashed = not declared and (not steps[0] or names_a_crash(steps[0]))
        # A fault comes with 400 or 500. A higher status is a proxy's, which cannot know what the service did.
        if crashed or status > HTTPStatus.INTERNAL_SERVER_ERROR:
            return ServiceFault("The service failed while it ran the operation.", **said)
        if not (read_only or steps[0] in _REFUSAL_CODES or outcomes.vouches_for_fault(status)):
            return in_doubt(**said)
    return BusinessRefusal("The service refused the operation.", **said)


def _listed(steps: list[str], codes: list[str]) -> bool:
    return ".".join(steps) in codes or any(step in codes for step in steps)
