"""Builds the JSON schemas of settings. The console generates its forms from their titles and descriptions."""

from functools import partial
from typing import Any

from reach_base.schemas import object_schema

SCALAR = {"type": ["string", "number", "boolean"]}


def field(type_: str | list[str], title: str, description: str, **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": type_, **keywords}


text = partial(field, "string", minLength=1)
switch = partial(field, "boolean")
integer = partial(field, "integer")
positive = partial(integer, minimum=1)


def choice(title: str, description: str, *choices: str, **keywords: Any) -> dict[str, Any]:
    return field("string", title, description, enum=list(choices), **keywords)


def option(title: str, description: str, *choices: str) -> dict[str, Any]:
    """Build a choice whose first value is its default."""
    return choice(title, description, *choices, default=choices[0])


def list_of(title: str, description: str, items: dict[str, Any], **keywords: Any) -> dict[str, Any]:
    return field("array", title, description, items=items, **keywords)


def table(title: str, description: str, values: dict[str, Any]) -> dict[str, Any]:
    return field("object", title, description, additionalProperties=values)


CA_CERT = text("Private CA", "PEM certificates to trust in place of the system's.")
PROXY = text(
    "Outbound proxy", "An HTTP proxy to connect through, such as http://proxy:3128. Its login is a credential."
)
FIXED_HEADERS = table("Fixed headers", "Sent with every request. Secrets belong in a credential.", SCALAR)
USER_NAME = text("User name", "The secret is this user's password.")
USER_AND_PASSWORD = object_schema({"username": USER_NAME}, "username")
