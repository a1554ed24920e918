"""What can be configured. Forms are generated from the titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters import jump_hosts


def text(title: str, description: str) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "string", "minLength": 1}


def choice(title: str, description: str, *choices: str, **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "string", "enum": list(choices), **keywords}


def table(title: str, description: str, values: dict[str, Any]) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "object", "additionalProperties": values}


SCALAR = {"type": ["string", "number", "boolean"]}
_FIXED_HEADERS = table("Fixed headers", "Sent with every request. Secrets belong in a credential.", SCALAR)

SERVICE = object_schema(
    {
        "base_url": text("Base URL", "What every path is added to, such as https://crm.example/api."),
        "headers": _FIXED_HEADERS,
        "ca_cert": text("Private CA", "PEM certificates to trust in place of the system's."),
        "proxy": text("Outbound proxy", "An HTTP proxy to connect through, such as http://proxy:3128."),
        **jump_hosts.SETTINGS,
    },
    "base_url",
)


def service_schema(title: str, description: str, /, *required: str, **more: dict[str, Any]) -> dict[str, Any]:
    """For a protocol that rides on HTTP, with its own words for `base_url` and any settings of its own."""
    return object_schema(SERVICE["properties"] | {"base_url": text(title, description), **more}, "base_url", *required)


_PLACEMENT = object_schema(
    {
        "in": choice(
            "Place",
            "Where the value goes. A body field, a file and the whole body are three different places.",
            *("path", "query", "header", "body", "file", "whole_body"),
        ),
        "name": text("Name at the service", "What the service calls it, if not the parameter's own name."),
        "explode": {
            "title": "Repeat for lists",
            "description": "Send a list as zone=n&zone=s. When off, as n,s, which also fits a path or a header.",
            "type": "boolean",
            "default": True,
        },
        "delimiter": choice(
            "Delimiter",
            "What joins a list that is not repeated, in a query or form.",
            *("comma", "space", "pipe", "tab"),
            default="comma",
        ),
        "style": choice(
            "Style for objects",
            "In a query or form, send an object as filter[zone]=n (brackets) or as JSON text.",
            *("plain", "brackets", "json"),
            default="plain",
        ),
    },
    "in",
)

DEFAULT_MAX_PAGES = 10

_PAGES = object_schema(
    {
        "by": choice("Follow by", "How the service leads to its next page.", "link", "cursor", "page", "offset"),
        "items": text("List's field", "Where a reply has the list, such as data.rows. Left out, it is the reply."),
        "next": text("Next page's field", "Where a reply has the next cursor, or the link if no Link header does."),
        "more": text("More pages' field", "Where a reply says whether more follow, such as has_more."),
        "param": text("Paging parameter", "What the service calls it, if not cursor, page or offset."),
        "in": choice("Parameter's place", "Where the paging parameter goes.", "query", "body", default="query"),
        "start": {
            "title": "First position",
            "description": "Left out, pages count from 1 and offsets from 0.",
            "type": "integer",
            "minimum": 0,
        },
        "max_pages": {
            "title": "Page limit",
            "description": "The most pages to read. The reply says when it stopped early.",
            "type": "integer",
            "minimum": 1,
            "maximum": 1000,
            "default": DEFAULT_MAX_PAGES,
        },
    },
    "by",
) | {"title": "Pages", "description": "Read a list over several pages, and join them."}

ENDPOINT = object_schema(
    {
        "method": choice(
            "Method",
            "GET and HEAD count as reads unless the capability says otherwise.",
            *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"),
            default="GET",
        ),
        "path": text("Path", "Added to the base URL, with parameters in braces: /orders/{order_id}."),
        "params": table(
            "Parameter mapping",
            "Where parameters go. Any other goes to the query for GET, HEAD and DELETE, else to the body.",
            _PLACEMENT,
        ),
        "query": table("Fixed query values", "Sent with every request, beyond a caller's reach.", SCALAR),
        "headers": _FIXED_HEADERS,
        "body_format": choice(
            "Body format",
            "How the body is encoded. Left out, it is multipart if a parameter is a file, else JSON.",
            *("json", "form", "multipart", "text", "binary"),
        ),
        "reply": choice(
            "Expected reply",
            "How a successful reply is read. Auto goes by its content type and takes HTML for an error.",
            *("auto", "json", "text", "binary"),
            default="auto",
        ),
        "pages": _PAGES,
    },
    "path",
)
