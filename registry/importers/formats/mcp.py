"""The tools of an MCP server, by asking it."""

from typing import Any

from reach_base.deadline import Deadline
from registry.adapters.base import Login
from registry.importers.formats.base import Format
from registry.importers.openapi.bundles import Bundler
from registry.importers.openapi.omissions import Omissions
from registry.importers.openapi.references import References
from registry.importers.openapi.schemas import Converter
from registry.importers.operations import Description, Operation, Unusable, as_mapping, as_text
from registry.importers.prose import describe_operation
from registry.manifests.kinds.base import Document


class McpFormat(Format):
    adapter = "mcp"
    asks = True
    identity_fields = ("tool",)
    source_fields = ("definition",)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.adapters.mcp.pins import definition_of

        operations = [_operation(tool["name"], definition_of(tool)) for tool in adapter.list_tools(login, deadline)]
        # Not the server's own name, which it may change: a tool is gone only within one title.
        return Description("MCP", "MCP server", "", None, operations)


def _operation(name: str, definition: Document) -> Operation:
    described = describe_operation("", as_text(definition.get("description") or definition.get("title")))
    operation = Operation("tool", name, name, description=described, endpoint={"tool": name, "definition": definition})
    hints = as_mapping(definition.get("annotations"))
    if hints.get("readOnlyHint") is True:
        operation.notes.append("the server calls it read-only, and it is a write unless you set `action: read`")
    elif hints.get("destructiveHint") is True:
        operation.notes.append("the server calls it destructive, so consider `requires_approval`")
    try:
        if as_mapping(definition.get("execution")).get("taskSupport") == "required":
            raise Unusable("runs only as an MCP task, which is not followed")
        operation.input_schema = _input_schema(offered := as_mapping(definition.get("inputSchema")))
        operation.notes += Omissions(References(offered)).notes([("arguments", offered)])
    except Unusable as reason:
        operation.skipped = str(reason)
    except RecursionError:
        operation.skipped = "has a schema that is nested too deeply"
    return operation


def _input_schema(offered: Document) -> Document:
    """Servers write several drafts of JSON Schema, as OpenAPI descriptions do."""
    converter = Converter(References(offered))
    bundler = Bundler(converter.definition)
    return {"type": "object", "properties": {}} | bundler.bundle(bundler.flat(converter.convert(offered)))


FORMAT = McpFormat()
