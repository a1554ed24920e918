"""gRPC descriptor sets, and reflection."""

import re
from typing import Any

from reach_base.deadline import Deadline
from reach_base.problems import invalid
from registry.adapters.base import Config, Login
from registry.importers.formats.base import Format
from registry.importers.operations import Description
from registry.importers.sources import Source

# The first field of the set is a file, whose first field is its name.
_DESCRIPTOR_SET = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][ -~]+?\.proto[\x12\x1a\x22\x2a\x32]"
)
_PROTO_TEXT = re.compile(rb"""(?m)^(\xef\xbb\xbf)?(syntax\s*=\s*["']proto\d|edition\s*=\s*["']\d)""")


class GrpcFormat(Format):
    adapter = "grpc"
    files = "gRPC descriptor sets"
    asks = True
    identity_fields = ("method",)

    def recognises(self, source: Source) -> bool:
        return bool(_DESCRIPTOR_SET.match(source.data) or _PROTO_TEXT.search(source.data[:20_000]))

    def read(self, source: Source, config: Config) -> Description:
        from registry.importers.grpc.reader import read_descriptor_set

        if not _DESCRIPTOR_SET.match(source.data):
            command = "protoc --include_imports --include_source_info --descriptor_set_out=api.pb FILE.proto"
            raise invalid(f"is a .proto source; import the descriptor set that this makes: {command}")
        return read_descriptor_set(source.data, config)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.grpc.reader import read_reflection

        names, files = adapter.discover(login, deadline)
        return read_reflection(names, files, adapter.config)


FORMAT = GrpcFormat()
