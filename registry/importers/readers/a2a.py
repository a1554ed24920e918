"""Reads an A2A agent card. Each skill becomes an operation. An address in the card is never trusted by itself."""

from reach_base.addresses import url_problem
from reach_base.http.messages import Origin
from reach_base.problems import invalid, printable
from registry.adapters.base import Config
from registry.importers.operations import Description, Operation
from registry.importers.prose import describe_operation, one_line
from registry.importers.readers.security import Security
from registry.importers.sources import as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document

# By binding and major version.
_INTERFACES = {("JSONRPC", "1"): "jsonrpc", ("HTTP+JSON", "1"): "http+json", ("JSONRPC", "0"): "jsonrpc-0.3"}
# Version 1.0 wraps what OpenAPI, and version 0.3, mark with a `type`.
_SCHEME_TYPES = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}
_INPUT = {
    "type": "object",
    "required": ["message"],
    "properties": {
        "message": {"type": "string", "minLength": 1, "description": "What the agent is to do, in plain words."},
        "task_id": {"type": "string", "description": "To answer a result whose state is input_required: its task_id."},
        "context_id": {"type": "string", "description": "To follow up on an earlier result: its context_id."},
    },
}


def is_card(document: Document) -> bool:
    return isinstance(document.get("skills"), list) and bool(document.keys() & {"supportedInterfaces", "url"})


def read_card(card: Document, config: Config, fetched_from: str) -> Description:
    if not (interfaces := _interfaces(card)):
        raise invalid("offers neither JSON-RPC nor, in A2A 1.0, HTTP+JSON at an address that may be used")
    present = {"interface": "jsonrpc", "tenant": "", **config}
    if "base_url" in config:
        # The service stays where it is, and keeps its interface unless the card names only others for that URL.
        accepted = [(url, own) for url, own in interfaces if url.rstrip("/") == config["base_url"].rstrip("/")]
        accepted.sort(key=lambda each: each[1]["interface"] != present["interface"])
        address, wanted = accepted[0] if accepted else ("", {})
    else:
        # Whoever named the card's URL has accepted its origin, and no other.
        accepted = [(url, own) for url, own in interfaces if fetched_from and Origin.of(url) == Origin.of(fetched_from)]
        address, wanted = accepted[0] if accepted else ("", interfaces[0][1])
    wanted = {name: value for name, value in wanted.items() if value != present[name]}
    note = f"the card names {printable(interfaces[0][0], 200)}, which is used only if you give it as the base URL"
    skills = map(as_mapping, card["skills"] or [{"name": card.get("name"), "description": card.get("description")}])
    operations = [_operation(skill, [] if accepted else [note]) for skill in skills]
    title = one_line(as_text(card.get("name")))
    return Description("A2A agent card", title, address, _credential(card), operations, wanted)


def _interfaces(card: Document) -> list[tuple[str, Document]]:
    """List the URL and config of each usable interface, in the card's order of preference."""
    offered = [
        (each.get("url"), each.get("protocolBinding"), each.get("protocolVersion", "1.0"), each.get("tenant"))
        for each in map(as_mapping, as_list(card.get("supportedInterfaces")))
    ]
    older = [{"url": card.get("url"), "transport": card.get("preferredTransport", "JSONRPC")}]
    older += map(as_mapping, as_list(card.get("additionalInterfaces")))
    offered += [(each.get("url"), each.get("transport"), "0.3", "") for each in older]
    return [
        (url, {"interface": name, "tenant": as_text(tenant)})
        for url, binding, version, tenant in offered
        if isinstance(url, str) and not url_problem(url)
        if (name := _INTERFACES.get((as_text(binding).upper(), as_text(version).partition(".")[0])))
    ]


def _operation(skill: Document, notes: list[str]) -> Operation:
    identifier, name = as_text(skill.get("id")), as_text(skill.get("name"))
    return Operation(
        "skill",
        identifier or name,
        identifier or name,
        description=describe_operation("", as_text(skill.get("description")) or name),
        tags=list(map(as_text, as_list(skill.get("tags")))),
        input_schema=_INPUT,
        endpoint=({"skill": identifier} if identifier else {}) | {"conversation": True},
        notes=notes,
        skipped="" if identifier or name else "has neither an id nor a name",
    )


def _credential(card: Document) -> Document | None:
    def unwrapped(scheme: Document) -> Document:
        for wrapper, kind in _SCHEME_TYPES.items():
            if inner := as_mapping(scheme.get(wrapper)):
                return inner | {"type": kind, "in": inner.get("location")}
        return scheme

    schemes = {name: unwrapped(as_mapping(each)) for name, each in as_mapping(card.get("securitySchemes")).items()}
    return Security({"securityDefinitions": schemes}).credential([])
