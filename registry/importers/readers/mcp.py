"""Reads an MCP server's tools. Each becomes an operation."""

from registry.importers.operations import Operation, Unusable, as_mapping, as_text, skipped_if_unusable
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import Converter, References
from registry.importers.schemas.omissions import Omissions
from registry.manifests.kinds.base import Document


def read_tool(name: str, definition: Document) -> Operation:
    described = describe_operation("", as_text(definition.get("description") or definition.get("title")))
    operation = Operation("tool", name, name, description=described, endpoint={"tool": name, "definition": definition})
    hints = as_mapping(definition.get("annotations"))
    if hints.get("readOnlyHint") is True:
        operation.notes.append("the server calls it read-only, and it is a write unless you set `action: read`")
    elif hints.get("destructiveHint") is True:
        operation.notes.append("the server calls it destructive, so consider `requires_approval`")
    with skipped_if_unusable(operation):
        if as_mapping(definition.get("execution")).get("taskSupport") == "required":
            raise Unusable("runs only as an MCP task, which is not followed")
        operation.input_schema = _input_schema(offered := as_mapping(definition.get("inputSchema")))
        operation.notes += Omissions(References(offered)).notes([("arguments", offered)])
    return operation


def _input_schema(offered: Document) -> Document:
    """Convert a tool's schema to 2020-12, since servers write several drafts of JSON Schema."""
    converter = Converter(References(offered))
    bundler = Bundler(converter.definition)
    return {"type": "object", "properties": {}} | bundler.bundle(bundler.flat(converter.convert(offered)))
