"""Turns file descriptors into a pool that knows a service's methods and messages."""

import base64
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from reach_base.problems import invalid, printable, suggestion

_MODULES = (any_pb2, descriptor_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)
WELL_KNOWN = {each.DESCRIPTOR.name: FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in _MODULES}


def files_in(descriptor_set: bytes | str) -> list[FileDescriptorProto]:
    """Text is base64. Raises `InvalidInput`."""
    try:
        data = base64.b64decode(descriptor_set) if isinstance(descriptor_set, str) else descriptor_set
        files = list(FileDescriptorSet.FromString(data).file)
    except (DecodeError, ValueError):
        files = []
    if not files:
        raise invalid("is not a descriptor set, as protoc --descriptor_set_out writes it")
    return files


def pool_of(files: Iterable[FileDescriptorProto]) -> DescriptorPool:
    """Raises `InvalidInput`."""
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
    """Raises `InvalidInput`."""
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
