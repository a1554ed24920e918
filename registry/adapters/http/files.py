"""Streams stored files into a request's body, and a reply that is a file into the store."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from reach_base.files.content import File, OpenWriter, Stream, Writer, concatenated
from reach_base.files.names import filename_in
from reach_base.http.messages import Request
from registry.adapters.http.outcomes import is_binary


def with_files(request: Request, streamed: Mapping[str, File]) -> Request:
    """Put each file where the body has its marker: in base64 if the marker still is, and otherwise as bytes."""
    if not isinstance(request.body, bytes):
        return request
    streams: dict[bytes, Stream] = {marker.encode(): file.in_base64() for marker, file in streamed.items()}
    streams |= {base64.b64decode(marker): file for marker, file in streamed.items()}
    parts = re.split(b"(%b)" % b"|".join(map(re.escape, streams)), request.body)
    return replace(request, body=concatenated([streams.get(part, part) for part in parts])) if parts[1:] else request


@dataclass(frozen=True)
class FileDownload:
    """Takes a successful reply for a file, if that is what the endpoint's `reply` or its type makes it."""

    expected: str
    open_writer: OpenWriter

    def wants(self, status: int, headers: Mapping[str, str]) -> bool:
        return 200 <= status < 300 and is_binary(headers, self.expected)

    def open(self, target: str, headers: Mapping[str, str], size: int | None) -> Writer:
        last_step = unquote(target.partition("?")[0].rpartition("/")[2])
        # A last step with no extension is an id or a verb.
        name = filename_in(headers.get("content-disposition", "")) or (last_step if "." in last_step else "")
        return self.open_writer(name, headers.get("content-type", ""), size)
