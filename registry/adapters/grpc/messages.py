"""Loads protobuf descriptors, and converts messages to and from JSON without losing a digit."""

import base64
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from reach_base.deadline import paced
from reach_base.files.content import MAX_VALUE_BYTES, base64_length
from reach_base.problems import invalid, printable, suggestion
from registry.adapters.base import Params
from registry.adapters.placeholders import Path, invalid_value

_STANDARD_FILES = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
_DESCRIPTORS = [import_module(f"google.protobuf.{name}_pb2").DESCRIPTOR for name in _STANDARD_FILES]
WELL_KNOWN = {each.name: FileDescriptorProto.FromString(each.serialized_pb) for each in _DESCRIPTORS}

INTEGERS = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)
# These messages are written as any JSON value, an object and a list.
FREE_FORM = ("google.protobuf.Value", "google.protobuf.Struct", "google.protobuf.ListValue")
WRAPPERS = "google/protobuf/wrappers.proto"

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]*={0,2}")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")

# Given a plain value, its field (None inside a free-form value) and its path.
Rewrite = Callable[[Any, Any, Path], Any]


def files_in(descriptor_set: bytes | str) -> list[FileDescriptorProto]:
    """Parse a descriptor set, given as bytes or base64. Raises `InvalidInput`."""
    try:
        data = base64.b64decode(descriptor_set) if isinstance(descriptor_set, str) else descriptor_set
        files = list(FileDescriptorSet.FromString(data).file)
    except (DecodeError, ValueError):
        files = []
    if not files:
        raise invalid("is not a descriptor set, as protoc --descriptor_set_out writes it")
    return files


def pool_of(files: Iterable[FileDescriptorProto]) -> DescriptorPool:
    """Build a pool from descriptor files. Raises `InvalidInput`."""
    by_name, pool = WELL_KNOWN | {file.name: file for file in files}, DescriptorPool()
    try:
        for name in TopologicalSorter({name: file.dependency for name, file in by_name.items()}).static_order():
            if name not in by_name:
                raise invalid(f"lacks {printable(str(name))}, which it imports; give protoc --include_imports")
            pool.Add(by_name[name])
    except (CycleError, TypeError) as error:
        raise invalid(f"holds descriptors that do not fit together: {printable(str(error), 200)}") from None
    return pool


def unary_method(pool: DescriptorPool, name: str) -> MethodDescriptor:
    """Find a method by its full name. Raises `InvalidInput` if it is missing or streams."""
    service, _, method = name.partition("/")
    try:
        methods = pool.FindServiceByName(service).methods_by_name
    except KeyError:
        raise invalid(f"there is no service {service}") from None
    if method not in methods:
        raise invalid(f"{service} has no method {method}{suggestion(method, methods)}")
    if methods[method].client_streaming or methods[method].server_streaming:
        raise invalid(f"{name} streams, and only unary methods can be called")
    return methods[method]


def message_of(params: Params, descriptor: Descriptor) -> Message:
    """Build a message from a call's parameters. Raises `InvalidInput`."""
    value = params.get("value") if is_one_value(descriptor) else dict(params)
    if is_one_value(descriptor) and params.keys() != {"value"}:
        raise invalid_value((), f"a {descriptor.name} is given as the one parameter, value")
    plain, message = _message(value, descriptor, _sent, ()), GetMessageClass(descriptor)()
    try:
        return json_format.ParseDict(plain, message, descriptor_pool=descriptor.file.pool)
    except json_format.ParseError as error:
        raise invalid_value((), " ".join(str(error).split()).rstrip(".")) from None


def value_of(message: Message) -> Any:
    descriptor: Any = message.DESCRIPTOR
    plain = json_format.MessageToDict(
        message,
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=descriptor.file.pool,
    )
    return _message(plain, descriptor, _received, ())


def extents(message: Any) -> Iterator[tuple[int, int]]:
    """For each message in it, the values that `value_of` builds, and about how many bytes it adds for unsent fields."""
    if message.DESCRIPTOR.full_name == "google.protobuf.Any":
        with suppress(KeyError):  # `value_of` refuses a type that is not described.
            packed = message.DESCRIPTOR.file.pool.FindMessageTypeByName(message.type_url.rpartition("/")[2])
            message = GetMessageClass(packed).FromString(message.value)
    sent = dict(message.ListFields())
    unsent = [each for each in message.DESCRIPTOR.fields if not (each in sent or each.has_presence)]
    items = sum(len(value) for field, value in sent.items() if field.is_repeated)
    yield len(sent) + len(unsent) + items, sum(len(each.name) + 5 for each in unsent)
    for field, value in sent.items():
        if field.message_type:
            for item in paced(value.values() if is_map(field) else value if field.is_repeated else [value]):
                yield from extents(item) if isinstance(item, Message) else ()


def is_one_value(descriptor: Descriptor) -> bool:
    """Whether its JSON form is something other than its fields, as a Timestamp's is text."""
    return descriptor.file.package == "google.protobuf" and descriptor.name != "Empty"


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _message(value: Any, descriptor: Any, rewrite: Rewrite, path: Path) -> Any:
    if descriptor.file.name == WRAPPERS:
        return _item(value, descriptor.fields_by_name["value"], rewrite, path)
    if descriptor.full_name in FREE_FORM:
        return _free_form(value, rewrite, path)
    if not isinstance(value, dict):
        if value is not None and not is_one_value(descriptor):
            raise invalid_value(path, "must be an object")
        return value
    if descriptor.full_name == "google.protobuf.Any" and "@type" in value:
        try:
            descriptor = descriptor.file.pool.FindMessageTypeByName(str(value["@type"]).rpartition("/")[2])
        except KeyError:
            raise invalid_value((*path, "@type"), "is not a type that the service describes") from None
        if is_one_value(descriptor):
            return value | {"value": _message(value.get("value"), descriptor, rewrite, (*path, "value"))}
    fields = {name: field for field in descriptor.fields for name in (field.json_name, field.name)}
    return {
        name: _field(item, fields[name], rewrite, (*path, name)) if name in fields else item
        for name, item in value.items()
    }


def _field(value: Any, field: Any, rewrite: Rewrite, path: Path) -> Any:
    if is_map(field) and isinstance(value, dict):
        entry = field.message_type.fields_by_name["value"]
        return {key: _item(item, entry, rewrite, (*path, key)) for key, item in value.items()}
    if field.is_repeated and isinstance(value, list):
        return [_item(item, field, rewrite, (*path, place)) for place, item in enumerate(paced(value))]
    return _item(value, field, rewrite, path)


def _item(value: Any, field: Any, rewrite: Rewrite, path: Path) -> Any:
    if field.message_type:
        return _message(value, field.message_type, rewrite, path)
    return None if value is None else rewrite(value, field, path)


def _free_form(value: Any, rewrite: Rewrite, path: Path) -> Any:
    if isinstance(value, dict):
        return {key: _free_form(item, rewrite, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_free_form(item, rewrite, (*path, place)) for place, item in enumerate(value)]
    return rewrite(value, None, path)


def _sent(value: Any, field: Any, path: Path) -> Any:
    is_number = isinstance(value, int | Decimal) and not isinstance(value, bool)
    if (is_number and field is None) or (field and field.cpp_type in FLOATS and value not in _NOT_FINITE):
        if not is_number:
            raise invalid_value(path, "must be a number")
        return _exact_float(value, bool(field and field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT), path)
    if field and (field.cpp_type in INTEGERS or (field.enum_type and not isinstance(value, str))):
        # The library would read "9007199254740995.0" through a float.
        if not (value == int(value) if is_number else isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value)):
            raise invalid_value(path, "must be a whole number")
        return int(value)
    if field and field.type == FieldDescriptor.TYPE_BYTES and not (isinstance(value, str) and _BASE64.fullmatch(value)):
        raise invalid_value(path, "must be base64 text")
    return value


def _exact_float(number: int | Decimal, single: bool, path: Path) -> float:
    """Convert a number to a float, refusing one that would lose digits: 0.1 passes, twenty digits do not."""
    with suppress(OverflowError):
        held = struct.unpack("<f", struct.pack("<f", float(number)))[0] if single else float(number)
        spellings = [f"{held:.{digits}g}" for digits in range(1, 10)] if single else [repr(held)]
        if number == Decimal(held) or any(number == Decimal(each) for each in spellings):
            return held
    raise invalid_value(path, f"does not fit a {32 if single else 64}-bit floating-point field without losing digits")


def _received(value: Any, field: Any, _path: Path) -> Any:
    if isinstance(value, float):
        return Decimal(repr(value))
    if field and field.type == FieldDescriptor.TYPE_BYTES and len(value) > base64_length(MAX_VALUE_BYTES):
        return {"encoding": "base64", "data": value}  # So that it is stored as a file.
    return int(value) if field and field.cpp_type in INTEGERS else value
