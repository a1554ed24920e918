"""A tool is called only while its server describes it as it did when a person accepted it."""

from reach_base import exact_json
from reach_base.problems import printable
from registry.adapters.base import Config
from registry.adapters.errors import HeldForReview
from registry.adapters.mcp.messages import Message

# Icons and `_meta` say nothing about what a tool does, and some servers change them with each release.
PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations", "execution")


def definition_of(tool: Message) -> Message:
    return {name: tool[name] for name in PINNED if tool.get(name) is not None}


def accepted_tool(endpoint: Config, tools: list[Message]) -> Message:
    """Raises `HeldForReview`, which quotes nothing of the new definition: it must not reach a model unreviewed."""
    name, accepted = endpoint["tool"], endpoint["definition"]
    if not (named := [tool for tool in tools if tool["name"] == name]):
        raise HeldForReview(f"The server no longer offers the tool {printable(name)}.", "gone")
    for offered in map(definition_of, named):
        if changed := [part for part in PINNED if not exact_json.same(offered.get(part), accepted.get(part))]:
            message = f"The tool {printable(name)} has changed its {' and '.join(changed)}, and is held for review."
            raise HeldForReview(message, exact_json.digest(offered).hex())
    return named[0]
