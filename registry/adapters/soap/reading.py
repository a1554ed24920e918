"""Reads a reply's elements as JSON values. What the WSDL does not declare is kept too, as text."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.deadline import Deadline, checkpoint
from registry.adapters.errors import NoAnswer
from registry.adapters.http.content import Unexpected
from registry.adapters.soap.standard_schemas import ENCODING, XSI
from registry.adapters.soap.types import TEXT_KEY, TYPE_KEY, Form, Record, Types, local_name

# A level of elements may become an object and a list.
MAX_DEPTH = 90

_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{exact_json.MAX_DIGITS}}}")
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{0,300})?|\.[0-9]{1,300})([eE][+-]?[0-3]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_UNDECLARED = Record(None, {}, {}, None)
_PLUMBING = re.compile(rf"\{{({re.escape(XSI)}|http://schemas\.xmlsoap\.org/soap/\w+/|[^}}]*/soap-en\w+)\}}")


class Reader:
    """For one reply. Its methods raise `Unexpected`, or `NoAnswer` at the deadline."""

    def __init__(self, types: Types, envelope: Any, encoded: bool, limit: int, deadline: Deadline) -> None:
        self._types = types
        # SOAP encoding may write a value once and point to it, any number of times.
        self._targets = {f"#{node.get('id')}": node for node in envelope.iterfind(".//*[@id]")} if encoded else {}
        self._room = limit
        self._values = 0
        self._deadline = deadline

    def value(self, node: Any, declared: Any = None, depth: int = 0) -> Any:
        node = self._targets.get(node.get("href"), node)
        texts = [local_name(node), node.text, *(child.tail for child in node), *map(local_name, node.keys())]
        self._spend(4 + sum(map(len, filter(None, texts + node.values()))), depth)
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
            raise Unexpected("holds only part of an array")
        items = [self.value(child, self._types.array(kind)[0] if kind else None, depth + 1) for child in node]
        sizes = re.search(r"\[[0-9]+((?:,[0-9]{1,9}){1,8})\]$", node.get(f"{{{ENCODING}}}arrayType", ""))
        for size in map(int, reversed(sizes[1].split(",")[1:]) if sizes else ()):
            items = [items[start : start + size] for start in range(0, len(items), size or 1)] if size else items
        return items

    def _simple(self, kind: Any, text: str) -> Any:
        """Text that does not fit its type stays text."""
        form, word = self._types.form(kind), text.strip()
        if form is Form.BINARY:
            return {"encoding": "base64", "data": "".join(text.split())}
        if form is Form.BOOLEAN and word in _BOOLEANS:
            return _BOOLEANS[word]
        if form in (Form.INTEGER, Form.NUMBER) and _INTEGER.fullmatch(word):
            return int(word)
        return Decimal(word) if form is Form.NUMBER and _NUMBER.fullmatch(word) else text

    def _spend(self, size: int, depth: int) -> None:
        checkpoint()
        self._room -= size
        self._values += 1
        if depth > MAX_DEPTH:
            raise Unexpected(f"is nested more than {MAX_DEPTH} levels deep, or refers to itself")
        if self._targets and (self._room < 0 or self._values > reply_limits.limits.max_values):
            raise Unexpected("has references that expand beyond the limit for a reply")
        if self._targets and self._deadline.passed():
            raise NoAnswer("The reply's references could not be followed in time.", code="timeout")
