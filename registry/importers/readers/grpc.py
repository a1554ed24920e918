"""Reads gRPC descriptors. Each unary method becomes an operation, with its request's fields as parameters."""

import base64
from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from registry.adapters.base import Config
from registry.adapters.grpc import messages
from registry.importers.operations import Description, Operation
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import BASE64, NamedSchemas, described, record
from registry.manifests.kinds.base import Document

_WELL_KNOWN: dict[str, Document] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "description": "In seconds, such as 1.5s."},
    "google.protobuf.FieldMask": {"type": "string", "description": "Field paths in lowerCamelCase, joined by commas."},
    "google.protobuf.Any": {"type": "object", "description": "Names its type in @type."},
    **dict(zip(messages.FREE_FORM, ({}, {"type": "object"}, {"type": "array"}), strict=True)),
}
# The numbers by which a comment's path goes from a file to a message, a nested one, a field, a service or a method.
_STEPS = {"file": {4: "message_type", 6: "service"}, "service": {2: "method"}}
_MESSAGE_STEPS = {2: "field", 3: "nested_type"}


def read_descriptor_set(data: bytes, config: Config) -> Description:
    files = messages.files_in(data)
    names = [_full_name(file.package, service.name) for file in files for service in file.service]
    return _description("gRPC descriptor set", names, files, _stored(files, config))


def read_reflection(names: list[str], files: list[FileDescriptorProto], config: Config) -> Description:
    """Read what server reflection gave. The files are stored only if the service already has a descriptor set."""
    return _description("gRPC reflection", names, files, _stored(files, config) if "descriptor_set" in config else {})


def _description(form: str, names: list[str], files: list[FileDescriptorProto], config: Document) -> Description:
    pool, reader = messages.pool_of(files), _Reader(files)
    described_names = {_full_name(file.package, service.name) for file in files for service in file.service}
    services = [pool.FindServiceByName(name) for name in sorted(described_names.intersection(names))]
    methods = [method for service in services for method in service.methods]
    uses = Counter(method.name for method in methods)
    operations = [reader.operation(method, shared_name=uses[method.name] > 1) for method in methods]
    title = ", ".join(sorted({service.file.package or service.name for service in services}))
    return Description(form, title, "", None, operations, config)


def _stored(files: list[FileDescriptorProto], config: Config) -> Document:
    """Build the `descriptor_set` to store, without comments, and with earlier files that other tools may need."""
    earlier = messages.files_in(config["descriptor_set"]) if "descriptor_set" in config else []
    by_name = {file.name: file for file in (*earlier, *files)}
    merged = FileDescriptorSet(file=[by_name[name] for name in sorted(by_name)])
    for file in merged.file:
        file.ClearField("source_code_info")
    messages.pool_of(merged.file)
    return {"descriptor_set": base64.b64encode(merged.SerializeToString(deterministic=True)).decode()}


class _Reader:
    def __init__(self, files: list[FileDescriptorProto]) -> None:
        self._comments = {name: text for file in files for name, text in _comments(file)}
        self._schemas = NamedSchemas()

    def operation(self, method: Any, shared_name: bool) -> Operation:
        service, request = method.containing_service, method.input_type
        name = f"{service.full_name}/{method.name}"
        operation = Operation(
            "rpc",
            name,
            identifier=f"{service.name}_{method.name}" if shared_name else method.name,
            description=describe_operation("", self._comments.get(method.full_name, "")),
            tags=[service.name, *(["deprecated"] if method.GetOptions().deprecated else [])],
            endpoint={"method": name},
        )
        if method.client_streaming or method.server_streaming:
            operation.skipped = "streams, and only unary methods can be called"
            return operation
        with operation.skipped_if_unusable():
            root = record({"value": self._message(request)}, ["value"]) if messages.is_one_value(request) else None
            operation.input_schema = self._schemas.bundle(root or self._fields(request))
        return operation

    def _fields(self, message: Any) -> Document:
        properties = {field.name: self._field(field) for field in message.fields}
        return record(properties, [field.name for field in message.fields if field.is_required])

    def _field(self, field: Any) -> Document:
        if messages.is_map(field):
            schema = {"type": "object", "additionalProperties": self._item(field.message_type.fields_by_name["value"])}
        else:
            schema = {"type": "array", "items": self._item(field)} if field.is_repeated else self._item(field)
        if field.containing_oneof and len(rivals := field.containing_oneof.fields) > 1:
            schema = schema | {"description": f"At most one of {', '.join(each.name for each in rivals)}."}
        return described(schema, self._comments.get(field.full_name))

    def _item(self, field: Any) -> Document:
        if field.message_type:
            return self._message(field.message_type)
        if enum := field.enum_type:
            choices = {"type": "string", "enum": [value.name for value in enum.values]}
            return self._schemas.reference(enum.name, lambda: choices, enum.full_name)
        if field.cpp_type in messages.INTEGERS:
            return {"type": "integer"} | ({} if messages.INTEGERS[field.cpp_type][0] else {"minimum": 0})
        if field.cpp_type in messages.FLOATS:
            return {"type": "number"}
        if field.type == FieldDescriptor.TYPE_BYTES:
            return BASE64
        return {"type": "boolean" if field.type == FieldDescriptor.TYPE_BOOL else "string"}

    def _message(self, message: Any) -> Document:
        if message.file.name == messages.WRAPPERS:
            return self._item(message.fields_by_name["value"])
        if message.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[message.full_name]
        return self._schemas.reference(message.name, lambda: self._fields(message), message.full_name)


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """Yield the full name and comment of each documented message, field, service and method."""
    for location in file.source_code_info.location:
        if (text := location.leading_comments or location.trailing_comments) and len(location.path) % 2 == 0:
            node, kind, name = file, "file", file.package
            for step, place in zip(location.path[::2], location.path[1::2], strict=True):
                kind = _STEPS.get(kind, _MESSAGE_STEPS).get(step, "")
                if not 0 <= place < len(parts := getattr(node, kind, ())):
                    break
                node = parts[place]
                name = _full_name(name, node.name)
            else:
                yield name, text


def _full_name(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name
