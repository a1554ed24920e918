"""Reads an MCP server's tools. Each becomes an operation."""

from registry.importers.operations import Operation, Unusable
from registry.importers.prose import describe_operation
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import Converter, References
from registry.importers.schemas.omissions import Omissions
from registry.importers.sources import as_mapping, as_text
from registry.manifests.kinds.base import Document


def read_tool(name: str, definition: Document) -> Operation:
    described = describe_operation("", as_text(definition.get("description") or definition.get("title")))
    operation = Operation("tool", name, name, description=described, endpoint={"tool": name, "definition": definition})
    hints = as_mapping(definition.get("annotations"))
    if hints.get("readOnlyHint") is True:
        operation.notes.append("the server calls it read-only, and it is a write unless you set `action: read`")
    elif hints.get("destructiveHint") is True:
        operation.notes.append("the server calls it destructive, so consider `requires_approval`")
    with operation.skipped_if_unusable():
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
