"""Reads a SOAP reply: a result as JSON, or a fault that says whether the service may have acted."""

import base64
import re
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from email import message_from_bytes, policy
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from reach_base import exact_json, reply_limits
from reach_base.deadline import Deadline, checkpoint
from reach_base.http.messages import Response
from reach_base.problems import InvalidInput
from registry.adapters import errors, rpc
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.http import outcomes
from registry.adapters.soap.documents import ENCODING, XSI, parse
from registry.adapters.soap.requests import ENVELOPES
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Record, Types, local_name
from registry.adapters.soap.wsdl import Call

HEADERS_KEY = "@headers"

_LOGIN_CODES = {"FailedAuthentication", "InvalidSecurity", "InvalidSecurityToken", "FailedCheck"}
# By the specification, the message was at fault and was not processed.
_REFUSAL_CODES = {"Client", "Sender", "VersionMismatch", "MustUnderstand", "DataEncodingUnknown"}

# A level of elements may become an object and a list.
MAX_DEPTH = 90

_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{exact_json.MAX_DIGITS}}}")
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{0,300})?|\.[0-9]{1,300})([eE][+-]?[0-3]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_UNDECLARED = Record(None, {}, {}, None)
_PLUMBING = re.compile(rf"\{{({re.escape(XSI)}|http://schemas\.xmlsoap\.org/soap/\w+/|[^}}]*/soap-en\w+)\}}")


def reply_of(response: Response, call: Call, config: Config, limit: int, attempt: Attempt) -> Reply:
    envelope, left_out = envelope_of(response)
    body = None if envelope is None else envelope.find("{*}Body")
    fault = None if body is None else body.find(body.tag.removesuffix("Body") + "Fault")
    turned_away = response.status == HTTPStatus.UNAUTHORIZED or response.is_throttling
    if turned_away or (fault is None and response.status >= HTTPStatus.MULTIPLE_CHOICES):
        raise outcomes.status_error(response)
    if not response.body and (response.status != HTTPStatus.OK or not call.output):
        return Reply(None)
    try:
        if body is None:
            raise outcomes.Unexpected("is not a SOAP envelope")
        reader = Reader(call.types, envelope, call.encoded, limit, attempt.deadline)
        if fault is not None:
            raise _error(fault, reader, call, config, response.status, attempt.read_only)
        return Reply(_result(envelope, body, reader, call), truncated=left_out)
    except outcomes.Unexpected as cause:
        raise outcomes.unexpected_reply(response, f"The reply {cause}.") from None


def envelope_of(response: Response) -> tuple[Any, str | None]:
    """Parse a response's envelope, or None if it has none. Also returns a note of what was left out."""
    attachments: dict[str, bytes] = {}
    if response.headers.get("content-type", "").lower().startswith("multipart/related"):
        response, attachments = _parts(response)
    with errors.counting_values():
        reply_limits.admit_xml(response.body)
    try:
        root = parse(response.body, rpc.declared_charset(response))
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


class Reader:
    """Converts one reply's elements to JSON, keeping undeclared ones as text. Raises `Unexpected` or `NoAnswer`."""

    def __init__(self, types: Types, envelope: Any, encoded: bool, limit: int, deadline: Deadline) -> None:
        self._types = types
        # SOAP encoding may write a value once and point to it, any number of times.
        self._targets = {f"#{node.get('id')}": node for node in envelope.iterfind(".//*[@id]")} if encoded else {}
        self._bytes_left = limit
        self._values = 0
        self._deadline = deadline

    def value(self, node: Any, declared: Any = None, depth: int = 0) -> Any:
        node = self._targets.get(node.get("href"), node)
        texts = [local_name(node), node.text, *(child.tail for child in node), *map(local_name, node.keys())]
        self._count(4 + sum(map(len, filter(None, texts + node.values()))), depth)
        if node.get(f"{{{XSI}}}nil") in ("true", "1"):
            return None
        kind = self._kind(node, declared)
        form = self._types.form(kind)
        if form is Form.ARRAY or f"{{{ENCODING}}}arrayType" in node.attrib:
            return self._array(node, kind if form is Form.ARRAY else None, depth)
        if form is Form.RECORD:
            stands_in = declared is not None and kind.qname != declared.qname and kind.qname
            named = {TYPE_KEY: kind.qname.localname} if stands_in else {}
            return named | self._record(node, self._types.record(kind), depth)
        if len(node) or self._attributes(node, _UNDECLARED):
            return self._record(node, Record(None, {}, {}, None if len(node) else kind), depth)
        return self._simple(kind, node.text or "")

    def _kind(self, node: Any, declared: Any) -> Any:
        prefix, _, name = node.get(f"{{{XSI}}}type", "").rpartition(":")
        stated = self._types.named(f"{{{node.nsmap.get(prefix or None)}}}{name}") if name else None
        # A plain Array or Struct says less than the declared type does.
        vague = stated is None or (declared is not None and stated.qname.namespace == ENCODING and name[0].isupper())
        return declared if vague else stated

    def _record(self, node: Any, record: Record, depth: int) -> dict[str, Any]:
        children = defaultdict(list)
        for child in node:
            member = record.members.get(name := local_name(child))
            children[name].append(self.value(child, member.element.type if member else None, depth + 1))
        lists = [name for name, member in record.members.items() if member.repeated]
        fields = {name: items if items[1:] or name in lists else items[0] for name, items in children.items()}
        fields |= {name: [] for name in lists if name not in fields and not record.members[name].in_choice}
        text = "".join(filter(None, [node.text, *(child.tail for child in node)]))
        if record.text is not None or text.strip():
            fields["#text" if TEXT_KEY in fields else TEXT_KEY] = self._simple(record.text, text)
        return fields | self._attributes(node, record)

    def _attributes(self, node: Any, record: Record) -> dict[str, Any]:
        declared = {attribute.qname.text: (name, attribute.type) for name, attribute in record.attributes.items()}
        fields = {}
        for tag, text in node.items():
            if not (_PLUMBING.match(tag) or (tag == "id" and self._targets and tag not in declared)):
                name, kind = declared.get(tag, (f"@{local_name(tag)}", None))
                fields[name] = self._simple(kind, text)
        return fields

    def _array(self, node: Any, kind: Any, depth: int) -> list[Any]:
        if f"{{{ENCODING}}}offset" in node.attrib and node.get(f"{{{ENCODING}}}offset") != "[0]":
            raise outcomes.Unexpected("holds only part of an array")
        items = [self.value(child, self._types.array(kind)[0] if kind else None, depth + 1) for child in node]
        sizes = re.search(r"\[[0-9]+((?:,[0-9]{1,9}){1,8})\]$", node.get(f"{{{ENCODING}}}arrayType", ""))
        for size in map(int, reversed(sizes[1].split(",")[1:]) if sizes else ()):
            items = [items[start : start + size] for start in range(0, len(items), size or 1)] if size else items
        return items

    def _simple(self, kind: Any, text: str) -> Any:
        """Convert text to its declared type. Text that does not fit stays text."""
        form, word = self._types.form(kind), text.strip()
        if form is Form.BINARY:
            return {"encoding": "base64", "data": "".join(text.split())}
        if form is Form.BOOLEAN and word in _BOOLEANS:
            return _BOOLEANS[word]
        if form in (Form.INTEGER, Form.NUMBER) and _INTEGER.fullmatch(word):
            return int(word)
        return Decimal(word) if form is Form.NUMBER and _NUMBER.fullmatch(word) else text

    def _count(self, size: int, depth: int) -> None:
        checkpoint()
        self._bytes_left -= size
        self._values += 1
        if depth > MAX_DEPTH:
            raise outcomes.Unexpected(f"is nested more than {MAX_DEPTH} levels deep, or refers to itself")
        if self._targets and (self._bytes_left < 0 or self._values > reply_limits.limits.max_values):
            raise outcomes.Unexpected("has references that expand beyond the limit for a reply")
        if self._targets and self._deadline.passed():
            raise errors.NoAnswer("The reply's references could not be followed in time.", code="timeout")


def _result(envelope: Any, body: Any, reader: Reader, call: Call) -> Any:
    element = call.output
    if element and element.qname == body.tag:
        value = reader.value(body, element.type)
    elif len(body):
        value = reader.value(body[0], element.type if element else None)
        value = value if isinstance(value, dict) else {local_name(body[0]): value} if element else None
    elif element and call.operation.style != "rpc":
        raise outcomes.Unexpected("has an empty body")
    else:
        value = None
    declared = call.operation.output and call.operation.output.header
    kinds = {each.name: each.type for _, each in declared.type.elements} if declared else {}
    nodes = (node for node in envelope.iterfind("{*}Header/*") if local_name(node) in kinds)
    headers = {local_name(node): reader.value(node, kinds[local_name(node)]) for node in nodes}
    return (value or {}) | {HEADERS_KEY: headers} if headers else value


def _error(fault: Any, reader: Reader, call: Call, config: Config, status: int, read_only: bool) -> errors.AdapterError:
    nodes = [*fault.iterfind("{*}faultcode"), *fault.iterfind("{*}Code//{*}Value")]
    codes = [(node.text or "").strip().rpartition(":")[2] for node in nodes] or [""]
    body = {"code": ".".join(codes), "message": fault.findtext("{*}faultstring") or fault.findtext("{*}Reason/*")}
    detail = next((node for node in fault if local_name(node).lower() == "detail"), None)
    if detail is not None and (value := reader.value(detail)):
        body["detail"] = value
    steps = body["code"].split(".")
    evidence: dict[str, Any] = {"status": status, "body": body}
    if _LOGIN_CODES.intersection(steps) or _listed(steps, config.get("login_codes", ())):
        return errors.AuthenticationRefused("The service did not accept the credential.", **evidence)
    # Many toolkits blame the server for every fault. One that the WSDL declares is an answer, though maybe a late one.
    declared = [] if detail is None else [name for name in map(local_name, detail) if name in call.fault_names]
    refusals = config.get("refusal_codes", ())
    if not (_listed(steps, refusals) or any(name in refusals for name in declared)):
        crashed = not declared and (not steps[0] or rpc.names_a_crash(steps[0]))
        # A fault comes with 400 or 500. A higher status is a proxy's, which cannot know what the service did.
        if crashed or status > HTTPStatus.INTERNAL_SERVER_ERROR:
            return errors.ServiceFault("The service failed while it ran the operation.", **evidence)
        if not (read_only or steps[0] in _REFUSAL_CODES or outcomes.vouches_for_fault(status)):
            return rpc.in_doubt(**evidence)
    return errors.BusinessRefusal("The service refused the operation.", **evidence)


def _listed(steps: list[str], codes: list[str]) -> bool:
    return ".".join(steps) in codes or any(step in codes for step in steps)
