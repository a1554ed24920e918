"""Reads an MCP server's tools. Each becomes an operation."""

from typing import Any

from registry.importers.operations import Operation, Unusable
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import Converter, References
from registry.importers.schemas.omissions import Omissions
from registry.importers.sources import as_mapping, as_text
from registry.manifests.kinds.base import Document


def says_read_only(definition: Any) -> bool:
    return as_mapping(as_mapping(definition).get("annotations")).get("readOnlyHint") is True


def read_tool(name: str, definition: Document, *, ambiguous: bool = False) -> Operation:
    """`ambiguous` says that the server lists another tool of this name too."""
    described = describe_operation("", as_text(definition.get("description") or definition.get("title")))
    operation = Operation("tool", name, name, description=described, endpoint={"tool": name, "definition": definition})
    hints = as_mapping(definition.get("annotations"))
    if hints.get("destructiveHint") is True and not says_read_only(definition):
        operation.notes.append("the server calls it destructive, so consider `requires_approval`")
    with operation.skipped_if_unusable():
        if ambiguous:
            raise Unusable("is listed more than once with different definitions, and a call could reach any of them")
        if as_mapping(definition.get("execution")).get("taskSupport") == "required":
            raise Unusable("runs only as an MCP task, which is not followed")
        # Converted, since servers write several drafts of JSON Schema.
        references = References(offered := as_mapping(definition.get("inputSchema")))
        converter = Converter(references)
        bundler = Bundler(converter.definition)
        schema = bundler.bundle(bundler.flat(converter.convert(offered)))
        operation.input_schema = {"type": "object", "properties": {}} | schema
        operation.notes += Omissions(references).notes([("arguments", offered)])
    return operation
