"""Streams stored files into a request's body, and a reply that is a file into the store."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from reach_base.files.content import File, NewFile, OpenWriter, Stream, Writer, concatenated
from reach_base.files.names import filename_in
from reach_base.http.messages import Origin, Request, Response
from registry.adapters.errors import NotSent
from registry.adapters.http.authentication import RequestAuth
from registry.adapters.http.outcomes import is_binary, reply_of, unexpected_reply, value_at
from registry.adapters.http.redirects import ForeignLink, linked_target

LINKED = "linked"


def with_files(request: Request, streamed: Mapping[str, File]) -> Request:
    """Put each file where the body has its marker: in base64 if the marker still is, and otherwise as bytes."""
    if not isinstance(request.body, bytes):
        return request
    streams: dict[bytes, Stream] = {marker.encode(): file.in_base64() for marker, file in streamed.items()}
    streams |= {base64.b64decode(marker): file for marker, file in streamed.items()}
    parts = re.split(b"(%b)" % b"|".join(map(re.escape, streams)), request.body)
    if not all(marker.encode() in parts or base64.b64decode(marker) in parts for marker in streamed):
        raise NotSent("A file has no place in the request's body.", code="invalid_params", transient=False)
    return replace(request, body=concatenated([streams.get(part, part) for part in parts]))


def original_of(response: Response) -> NewFile | None:
    """Give a reply that was read as text or JSON as a file too, if the service sent it as one."""
    if not (response.body and _is_named(response.headers)):
        return None
    name = filename_in(response.headers["content-disposition"])
    return NewFile(name, response.headers.get("content-type", ""), response.body)


def _is_named(headers: Mapping[str, str]) -> bool:
    # Spring gives that name to ordinary replies.
    return "content-disposition" in headers and filename_in(headers["content-disposition"]) not in ("", "f.txt")


def linked_request(
    request: Request, response: Response, field: str, origin: Origin, credential: RequestAuth
) -> Request:
    """Build the request for the file that a field of the reply links to. Raises a subclass of `AdapterError`."""
    if not isinstance(link := value_at(reply_of(response, "json", []).value, field), str):
        raise unexpected_reply(response, f"The reply has no link to a file in '{field}'.")
    try:
        # People may have written the link, so it is not followed out of the service as a redirect would be.
        target = linked_target(link.encode(errors="replace"), request, origin, credential)
    except ForeignLink as cause:
        raise unexpected_reply(response, f"The link in '{field}' is not followed, as {cause}.") from None
    kept = {
        name: value
        for name, value in request.headers.items()
        if not name.lower().startswith(("accept", "content-", "if-"))
    }
    return Request("GET", target, kept | {"Accept": "*/*"})


@dataclass(frozen=True)
class FileDownload:
    """Takes a successful reply for a file, if that is what the endpoint's `reply` or its type makes it.

    Where a link is `expected` to lead to one, a page or a reply of the API is not taken for it.
    """

    expected: str
    open_writer: OpenWriter

    # The most that is read as text.
    reply_bytes: int

    def wants(self, status: int, headers: Mapping[str, str]) -> bool:
        if not 200 <= status < 300:
            return False
        if self.expected == "auto" and _is_named(headers) and int(headers.get("content-length", 0)) > self.reply_bytes:
            return True
        if self.expected in ("binary", LINKED) and _is_named(headers):
            return True
        return is_binary(headers, "auto" if self.expected == LINKED else self.expected)

    def open(self, target: str, headers: Mapping[str, str], size: int | None) -> Writer:
        last_step = unquote(target.partition("?")[0].rpartition("/")[2])
        # A last step with no extension is an id or a verb.
        name = filename_in(headers.get("content-disposition", "")) or (last_step if "." in last_step else "")
        return self.open_writer(name, headers.get("content-type", ""), size)
