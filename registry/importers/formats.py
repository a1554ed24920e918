"""The formats that can be imported, one for each adapter: how each is recognised, and which reader gets it."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from django.conf import settings

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput, Problem, invalid, printable
from registry.adapters import adapter_class
from registry.adapters.base import Adapter, Config, Login
from registry.importers.operations import Description, Operation
from registry.importers.readers.a2a import is_card, read_card
from registry.importers.readers.mcp import read_tool, says_read_only
from registry.importers.readers.openapi import read_openapi
from registry.importers.readers.postman import read_postman
from registry.importers.readers.sql import read_database
from registry.importers.sources import Source, as_mapping, as_text
from registry.manifests.kinds.base import Document

_SCHEMA_LANGUAGE = re.compile(rb"(?m)^[ \t]*(schema|type[ \t]+(Query|Mutation))\s*[{@]")
# The first field of the set is a file, whose first field is its name.
_DESCRIPTOR_SET = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][ -~]+?\.proto[\x12\x1a\x22\x2a\x32]"
)
_PROTO_TEXT = re.compile(rb"""(?m)^(\xef\xbb\xbf)?(syntax\s*=\s*["']proto\d|edition\s*=\s*["']\d)""")
_WSDL = re.compile(rb"(?s)[\xef\xbb\xbf\xfe\xff\s]*<.*?(?<=<|:)(definitions|description)\s[^>]*/wsdl")


class Format:
    """Describes the services of one adapter, from a file, by asking a running one, or both.

    Every format is loaded to recognise a file, so each imports its adapter and driver only inside `read` and
    `discover`. Those raise `InvalidInput` for a description that is unusable as a whole.
    """

    adapter: ClassVar[str]
    # The field of a service's config that holds its address.
    address_field: ClassVar[str] = "base_url"
    # The files that it reads, for messages, such as "WSDL 1.1".
    files: ClassVar[str] = ""
    # Whether it has `discover`.
    asks: ClassVar[bool] = False
    # Whether an operation is a method and a path under the service's URL, with a place for each parameter.
    has_paths: ClassVar[bool] = False
    # The fields of an endpoint that say which operation it is.
    identity_fields: ClassVar[tuple[str, ...]]
    # The fields of an endpoint that record the source's state, and so follow it whatever was edited.
    source_fields: ClassVar[tuple[str, ...]] = ()

    def recognises(self, source: Source) -> bool:
        return False

    def read(self, source: Source, config: Config) -> Description:
        """Read a file. `config` is that of the service as it is now, and empty for a new one."""
        raise NotImplementedError

    def discover(self, adapter: Adapter, login: Login | None, deadline: Deadline) -> Description:
        """Ask the service, changing nothing. May raise an `AdapterError`. The caller masks secrets."""
        raise NotImplementedError

    def as_accepted(self, operation: Operation, route: Config) -> Operation:
        """Give the operation as this route has it, if the source has only spelt it another way since."""
        return operation

    def claims_to_read(self, route: Config) -> bool:
        """Whether the source says that the operation only reads, where nothing but a person can vouch for that."""
        return False


class HttpFormat(Format):
    adapter = "http"
    files = "OpenAPI 2.0 to 3.2; Postman collections 2.0 and 2.1"
    has_paths = True
    identity_fields = ("method", "path")

    def recognises(self, source: Source) -> bool:
        return bool(_version(source.document) or _collection(source.document) or "paths" in source.document)

    def read(self, source: Source, config: Config) -> Description:
        if version := _version(source.document):
            if not re.match(r"(2|3)$|(2\.0|3\.[012])(\.|$)", version):
                raise invalid(f"is OpenAPI {printable(version, 20)}, and not 2.0, 3.0, 3.1 or 3.2")
            return read_openapi(source.document, version)
        if collection := _collection(source.document):
            return read_postman(collection)
        raise InvalidInput(Problem("openapi", "is missing; it gives the version, such as 3.0.3"))


def _version(document: Document) -> str:
    return as_text(document.get("openapi") or document.get("swagger"))


def _collection(document: Document) -> Document | None:
    # Postman's own API wraps a collection once more.
    collection = as_mapping(document.get("collection")) or document
    return collection if "info" in collection and isinstance(collection.get("item"), list) else None


class A2aFormat(Format):
    adapter = "a2a"
    files = "A2A agent cards"
    asks = True
    identity_fields = ("skill",)

    def recognises(self, source: Source) -> bool:
        return is_card(source.document)

    def read(self, source: Source, config: Config) -> Description:
        return read_card(source.document, config, source.name if source.fetched else "")

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        if not is_card(card := as_mapping(adapter.card(login, deadline))):
            raise invalid("did not answer with an agent card")
        return read_card(card, adapter.config, "")


class GraphqlFormat(Format):
    adapter = "graphql"
    files = "GraphQL schemas"
    asks = True
    identity_fields = ("query",)

    def recognises(self, source: Source) -> bool:
        named = source.name.lower().endswith((".graphql", ".graphqls", ".gql")) and not source.fetched
        # Another kind of description may quote a schema in its prose.
        written = _SCHEMA_LANGUAGE.search(source.data.removeprefix(codecs.BOM_UTF8)) and "info" not in source.document
        return bool(_introspection(source) or named or written)

    def read(self, source: Source, config: Config) -> Description:
        from registry.importers.readers.graphql import read_schema

        return read_schema(_introspection(source) or source.data)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.readers.graphql import read_schema

        return read_schema(adapter.discover(login, deadline))


def _introspection(source: Source) -> Any:
    result = as_mapping(source.document.get("data")) or source.document
    return result if "__schema" in result else None


class GrpcFormat(Format):
    adapter = "grpc"
    files = "gRPC descriptor sets"
    asks = True
    identity_fields = ("method",)

    def recognises(self, source: Source) -> bool:
        return bool(_DESCRIPTOR_SET.match(source.data) or _PROTO_TEXT.search(source.data[:20_000]))

    def read(self, source: Source, config: Config) -> Description:
        from registry.importers.readers.grpc import read_descriptor_set

        if not _DESCRIPTOR_SET.match(source.data):
            command = "protoc --include_imports --include_source_info --descriptor_set_out=api.pb FILE.proto"
            raise invalid(f"is a .proto source; import the descriptor set that this makes: {command}")
        return read_descriptor_set(source.data, config)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.readers.grpc import read_reflection

        names, files = adapter.discover(login, deadline)
        return read_reflection(names, files, adapter.config)


class McpFormat(Format):
    adapter = "mcp"
    asks = True
    identity_fields = ("tool",)
    source_fields = ("definition",)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.adapters.mcp.pins import changed_parts

        operations = [
            read_tool(name, first, ambiguous=any(changed_parts(other, first) for other in others))
            for name, (first, *others) in adapter.list_tools(login, deadline).items()
        ]
        # Not the server's own name, which it may change: a tool is gone only within one title.
        return Description("MCP", "MCP server", "", None, operations)

    def as_accepted(self, operation: Operation, route: Config) -> Operation:
        from registry.adapters.mcp.pins import changed_parts

        name, offered = operation.endpoint["tool"], operation.endpoint["definition"]
        if route.get("tool") != name or changed_parts(offered, route["definition"]):
            return operation
        return replace(read_tool(name, route["definition"]), repeat=operation.repeat)

    def claims_to_read(self, route: Config) -> bool:
        return says_read_only(route.get("definition"))


class SoapFormat(Format):
    adapter = "soap"
    files = "WSDL 1.1"
    asks = True
    identity_fields = ("operation", "port_type")

    def recognises(self, source: Source) -> bool:
        # Without its NULs, UTF-16 reads the same.
        return bool(_WSDL.match(source.data[:40_000].replace(b"\x00", b"")))

    def read(self, source: Source, config: Config) -> Description:
        from registry.adapters.soap.documents import gathered
        from registry.importers.readers.wsdl import read_wsdl

        documents = gathered(source.data, source.part or _no_part, settings.REACH_MAX_FILE_BYTES)
        return read_wsdl(documents, config, keep=True)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.readers.wsdl import read_wsdl

        return read_wsdl(adapter.discover(login, deadline), adapter.config, keep="wsdl" in adapter.config)


class SqlFormat(Format):
    adapter = "sql"
    address_field = "url"
    asks = True
    identity_fields = ("explore",)
    # Each import says anew what is open.
    source_fields = ("tables",)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        return read_database(adapter.discover(login, deadline))


def _no_part(location: str) -> bytes:
    cause = "was not uploaded; give the WSDL's URL, upload one that stands alone, or use `reach import` in its folder"
    raise InvalidInput(Problem(printable(location, 200), cause))


# By adapter. HTTP is tried first, as its descriptions may quote any other kind.
FORMATS: dict[str, Format] = {
    each.adapter: each
    for each in (HttpFormat(), A2aFormat(), GraphqlFormat(), GrpcFormat(), McpFormat(), SoapFormat(), SqlFormat())
}


def readable_files() -> str:
    return "; ".join(each.files for each in FORMATS.values() if each.files)


def discoverable_adapters() -> list[str]:
    return [name for name, each in FORMATS.items() if each.asks]


def discovery_hint() -> str:
    return f"If this is a running service and not a file, name its adapter: {', '.join(discoverable_adapters())}."


def read_description(source: Source, service: Document | None) -> tuple[Format, Description]:
    """Recognise a source's format and read it. `service` is the entry of the service that it is for, if that exists."""
    with problems_under(source.name):
        if len(source.data) > settings.REACH_MAX_FILE_BYTES:
            raise invalid(f"is larger than the limit of {settings.REACH_MAX_FILE_BYTES:,} bytes")
        if not (found := next((each for each in FORMATS.values() if each.recognises(source)), None)):
            field, message = source.finding.field, source.finding.message
            if message.startswith(("looks like", "is not an API")):
                message += f". These can be imported: {readable_files()}."
                message += f" {discovery_hint()}" if source.fetched else ""
            raise InvalidInput(Problem(field, message))
    require_adapter(found.adapter, service)
    with problems_under(source.name):
        return found, number_duplicates(found.read(source, service["config"] if service else {}))


def number_duplicates(description: Description) -> Description:
    """Number the operations that share a key, so that each has its own. Refuses a description that has none."""
    if not description.operations:
        raise invalid("describes no operations")
    seen: Counter[str] = Counter()
    for operation in description.operations:
        seen[key := operation.key] += 1
        if seen[key] > 1:
            operation.repeat = seen[key]
    return description


@contextmanager
def problems_under(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(*(problem.under(f"{printable(name, 300)}: ") for problem in error.problems)) from None


def require_adapter(adapter: str, service: Document | None) -> None:
    if service and service["adapter"] != adapter:
        cause = f"{service['name']} uses the {service['adapter']} adapter, and this needs {adapter}"
        raise InvalidInput(Problem("service", cause))
    if cause := adapter_class(adapter).unavailable:
        raise invalid(cause)


def address_in(adapter: str, config: Config) -> str:
    """Return the URL in a service's config, or "" if it has none, as for a program on the host."""
    return config.get(FORMATS[adapter].address_field, "") if adapter in FORMATS else ""
