"""The common form that every reader gives a description: operations with their arguments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from reach_base.problems import printable
from reach_base.redaction.secrets import looks_secret
from registry.adapters.http.endpoint import BODY_METHODS, Endpoint, header_key, header_name_problem
from registry.manifests.kinds.base import Document

MAX_KEY_LENGTH = 400
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")
FILE = {"type": ["string", "object"], "description": "A file: base64 text, or {data, filename, content_type}."}

# A page cursor is often called a token too, so a query name has to be plainer than a header's.
_KEY_IN_QUERY = re.compile(r"(x_?)?(api|access|app|client|private|subscription)_?(key|token|secret)|auth_?token")
_SENT_FOR_THE_CALLER = {
    *("accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"),
    *("traceparent", "tracestate", "x-trace-id"),
}


class Unusable(Exception):
    """An operation cannot become a capability. The message is the reason, and follows "it"."""


@dataclass(frozen=True)
class Argument:
    name: str
    place: str
    schema: Document
    required: bool = False
    # The rest of its entry in the endpoint's `params`, such as `explode`.
    options: Document = field(default_factory=dict)


@dataclass
class Operation:
    # In another protocol than HTTP, the kind of operation and its full name, as in `query order`.
    method: str
    path: str
    # The source's own name for it, if it has one.
    identifier: str = ""
    # These tell apart requests with the same method and path.
    variant: str = ""
    repeat: int = 0
    description: str = ""
    tags: list[str] = field(default_factory=list)
    server: str = ""
    # For HTTP, the method and path are added to `endpoint` when the draft is made.
    input_schema: Document = field(default_factory=dict)
    endpoint: Document = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: str = ""

    @property
    def key(self) -> str:
        key = printable(f"{self.method} {self.path}" + (f" ({self.variant})" if self.variant else ""), MAX_KEY_LENGTH)
        return f"{key} #{self.repeat}" if self.repeat else key

    @property
    def alias(self) -> str:
        """A second identifier, by which the operation is recognised after its key has changed."""
        shape = re.sub(r"\{[^{}]*\}", "{}", self.path)
        alias = self.identifier if self.identifier and not self.variant else f"{self.method} {shape}"
        return printable(alias, MAX_KEY_LENGTH)

    @contextmanager
    def skipped_if_unusable(self) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self.skipped = str(reason)
        except RecursionError:
            self.skipped = "has schemas that are nested too deeply"

    def leave_out(self, name: str, reason: str, *, required: bool) -> None:
        """Note that a parameter is not imported. If it is required, the whole operation is unusable."""
        if required:
            raise Unusable(f"needs '{printable(name)}', which {reason}")
        self.notes.append(f"'{printable(name)}' is left out, as it {reason}")

    def takes(self, name: str, place: str, *, required: bool, credential: bool = False) -> bool:
        """Whether callers may set this parameter. If not, it is left out with a note."""
        if credential or is_credential(name, place):
            self.leave_out(name, "belongs to the credential", required=False)
        elif place == "cookie":
            self.leave_out(name, "is a cookie", required=required)
        elif place != "header":
            return True
        elif header_key(name) == "idempotency-key":
            self.leave_out(name, "is sent for you once the capability is marked idempotent", required=False)
        elif header_name_problem(name, for_parameter=True) and header_key(name) not in _SENT_FOR_THE_CALLER:
            self.leave_out(name, "is a header that a caller may not set", required=required)
        else:
            return header_key(name) not in _SENT_FOR_THE_CALLER
        return False

    def set_arguments(self, arguments: list[Argument]) -> None:
        """Build the input schema, with a unique name for each argument, and `params` for those that need it."""
        unmapped = Endpoint({"method": self.method, "path": self.path})
        properties: Document = {}
        required, params = [], {}
        for argument in sorted(arguments, key=lambda argument: argument.place != "path"):
            name = argument.name
            while name in properties:
                name = f"{argument.place.removeprefix('whole_')}_{name}"
            properties[name] = argument.schema
            if argument.required:
                required.append(name)
            renamed = {"name": argument.name} if name != argument.name and argument.place != "whole_body" else {}
            if renamed or argument.options or unmapped.placement(name).place != argument.place:
                params[name] = {"in": argument.place, **renamed, **argument.options}
        self.input_schema = {"type": "object", **({"required": required} if required else {}), "properties": properties}
        if params:
            self.endpoint["params"] = params
        is_typed = "Content-Type" in self.endpoint.get("headers", ())
        if is_typed and any(each.place == "whole_body" and not each.required for each in arguments):
            # Or the type would be sent without its body.
            self.endpoint["body_required"] = False

    def fix_header(self, name: str, value: str) -> None:
        self.endpoint.setdefault("headers", {})[name] = value

    def fix_content_type(self, media_type: str) -> None:
        # Text is always sent in UTF-8.
        self.fix_header("Content-Type", re.sub(r"(?i)(; *charset=)(?!utf-8)[^;]*", r"\1utf-8", media_type))

    def without_body(self) -> None:
        if self.method in BODY_METHODS:
            self.endpoint["body_required"] = False

    def raw_body(self, media_type: str, *, binary: bool, required: bool, choices: Sequence[str] = ()) -> Argument:
        """Make one argument the body. `choices` are all the types that a file may have."""
        self.endpoint["body_format"] = "binary" if binary else "text"
        if choices[1:]:
            self.endpoint["file_types"] = list(choices)
        elif "*" not in media_type:
            self.fix_content_type(media_type)
        schema = FILE if binary else {"type": "string", "description": f"The request's body, as {media_type}."}
        return Argument("body", "whole_body", schema, required)


@dataclass(frozen=True)
class Description:
    format: str
    title: str
    # Only a path, or empty, if the description names no host.
    base_url: str
    # The `type` and `config` of a credential, without any secret.
    credential: Document | None
    operations: list[Operation]
    # What the service's config needs beside its address, such as the WSDL itself.
    config: Document = field(default_factory=dict)
    # For a database: its tables as the describe tool gives them, from which a person chooses.
    tables: list[Document] = field(default_factory=list)


def is_credential(name: str, place: str) -> bool:
    if place == "query":
        return bool(_KEY_IN_QUERY.fullmatch(header_key(name).replace("-", "_")))
    return place == "header" and (looks_secret(name) or header_key(name).endswith(("-auth", "subscription-key")))
