"""Infers how a list is paged, from an operation's parameters and the shape of its reply, and says so in words."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput, printable
from registry.adapters import lists
from registry.adapters.base import Config
from registry.adapters.http.config_schemas import DEFAULT_MAX_PAGES
from registry.adapters.http.endpoint import Endpoint
from registry.importers.operations import Operation, Unusable
from registry.importers.schemas.conversion import References
from registry.importers.sources import as_list, as_mapping, as_text, is_json
from registry.manifests.kinds.base import Document

# Schemas may refer to themselves, and paging fields are near the top.
_MAX_SCHEMAS_READ = 300
_MAX_EXAMPLE_LENGTH = 1_000_000
# These are as often a date or a filter, so the reply must show a cursor too.
_VAGUE_CURSORS = ("after", "marker", "continue")
_LINK_ENDINGS = ("url", "uri", "link", "href")
_STYLES = {"link": "link", "cursor": "cursor", "page": "page number", "offset": "offset"}
_ADVICE = {
    "size_param": "Leave out to read the whole list.",
    "param": "Leave out, unless a reply's more.next gives it.",
}


def add_paging(operation: Operation, reply: Any = None, headers: Iterable[str] = ()) -> None:
    """Give an operation a rule for its pages, if it seems to have any. `reply` has the shape of its reply, if known."""
    endpoint = {"method": operation.method, "path": operation.path, **operation.endpoint}
    if not (rule := paging_rule(endpoint, operation.input_schema, reply, headers)):
        return
    operation.endpoint["pages"] = rule
    properties, parsed = operation.input_schema["properties"], Endpoint(endpoint)
    advice = {rule[field]: text for field, text in _ADVICE.items() if field in rule}
    for param, schema in lists.parameters_of(operation.input_schema).items():
        placement = parsed.placement(param)
        if (
            placement.place == "query"
            and placement.name in advice
            and param not in operation.input_schema.get("required", ())
        ):
            said = schema.get("description", "").rstrip(".。")
            properties[param] = {**schema, "description": (f"{said}. " if said else "") + advice[placement.name]}


def paging_rule(endpoint: Document, input_schema: Document, reply: Any, headers: Iterable[str]) -> Document | None:
    """Infer an endpoint's `pages`. Only a GET gets one, as nothing else is known to be a read."""
    parsed = Endpoint(endpoint)
    if parsed.method != "GET" or parsed.reply not in ("auto", "json") or (isinstance(reply, dict) and "id" in reply):
        return None
    placed = ((parsed.placement(param), schema) for param, schema in lists.parameters_of(input_schema).items())
    query = {placement.name: schema for placement, schema in placed if placement.place == "query"}
    path = lists.list_path(reply)
    fields = lists.paging_fields(reply, path) if path else {}
    has_link_header = any(name.lower() == "link" for name in headers)
    if not (rule := _style(query, fields, has_link_header, is_list=path == ())):
        return None
    if path and not any("." in step for step in path):
        rule["items"] = ".".join(path)
    if size := lists.parameter_for("size", query):
        rule["size_param"] = size
    return rule | {"inferred": True}


def _style(
    query: Mapping[str, Config], fields: Mapping[str, tuple[lists.Path, Any]], has_link_header: bool, *, is_list: bool
) -> Document | None:
    page, offset, cursor, size = (lists.parameter_for(role, query) for role in ("page", "offset", "cursor", "size"))
    at, example = fields.get("next") or fields.get("end_cursor") or ((), None)
    field = {"next": ".".join(at)} if at and not any("." in step for step in at) else {}
    is_link = bool(at) and (lists.plain(at[-1]).endswith(_LINK_ENDINGS) or str(example).startswith(("http", "/")))
    if cursor and lists.plain(cursor) in _VAGUE_CURSORS and not (at or has_link_header):
        cursor = None
    if cursor and not (is_link or has_link_header):
        return {"by": "cursor", "param": cursor, **field}
    # One `page` may be that of a document, and one `offset` that of a time zone.
    if not cursor and page and (size or fields or has_link_header or is_list):
        start = lists.first_page(query[page])
        return {"by": "page", "param": page} | ({} if start is None else {"start": start})
    if not cursor and offset and (size or fields or has_link_header):
        return {"by": "offset", "param": offset}
    if is_link or has_link_header:
        return {"by": "link", **(field if is_link else {})}
    return None


def paging_in_words(endpoint: Document) -> str:
    """Say how an endpoint's pages are followed, in words that follow "Its pages are followed". Empty without any."""
    if not (rule := endpoint.get("pages")):
        return ""
    named = rule.get("param") or rule.get("next") or ("the Link header" if rule["by"] == "link" else rule["by"])
    limit = rule.get("max_pages", DEFAULT_MAX_PAGES)
    alone = f", unless the caller sets {printable(rule['size_param'])}" if "size_param" in rule else ""
    return f"by {_STYLES[rule['by']]} ({printable(named)}), up to {limit} in a call{alone}"


def described_reply(responses: Any, references: References) -> tuple[Any, list[str]]:
    """Give the shape of an OpenAPI operation's successful reply, and the names of its headers."""
    for status, listed in as_mapping(responses).items():
        if status.startswith("2"):
            with suppress(Unusable):
                response = as_mapping(references.follow(listed))
                content = as_mapping(response.get("content"))
                media = next((each for name, each in content.items() if is_json(name)), response)
                shape = _Shapes(references).of(as_mapping(media).get("schema"), lists.MAX_DEPTH)
                return shape, list(as_mapping(response.get("headers")))
    return None, []


class _Shapes:
    """Builds a value with the fields that a schema gives, and empty lists."""

    def __init__(self, references: References) -> None:
        self._references, self._left = references, _MAX_SCHEMAS_READ

    def of(self, given: Any, depth: int) -> Any:
        self._left -= 1
        schema = as_mapping(self._references.follow(given)) if self._left > 0 else {}
        if "items" in schema or "array" in (as_list(schema.get("type")) or [schema.get("type")]):
            return []
        properties = as_mapping(schema.get("properties"))
        if "id" in properties:
            return {"id": None}
        shape: Any = {name: self.of(part, depth - 1) for name, part in properties.items()} if depth else {}
        for part in (part for name in ("allOf", "anyOf", "oneOf") for part in as_list(schema.get(name))):
            other = self.of(part, depth)
            if other is not None:
                shape = shape | other if isinstance(shape, dict) and isinstance(other, dict) else other
        return None if shape == {} else shape


def saved_reply(responses: Any, may_be_secret: Callable[[str], bool]) -> tuple[Any, list[str]]:
    """Give the first successful reply that a Postman request has saved, and the names of its headers."""
    for response in map(as_mapping, as_list(responses)):
        body = as_text(response.get("body"))
        if as_text(response.get("code", 200)).startswith("2") and len(body) <= _MAX_EXAMPLE_LENGTH:
            with suppress(InvalidInput):
                names = [as_text(as_mapping(header).get("key")) for header in as_list(response.get("header"))]
                reply = exact_json.loads(body)
                # The way to the list is kept, and a key can be data too.
                return None if any(map(may_be_secret, lists.list_path(reply) or ())) else reply, names
    return None, []
