"""Builds the JSON schemas of settings. The console generates its forms from their titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema

SCALAR = {"type": ["string", "number", "boolean"]}


def text(title: str, description: str) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "string", "minLength": 1}


def choice(title: str, description: str, *choices: str, **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "string", "enum": list(choices), **keywords}


def table(title: str, description: str, values: dict[str, Any]) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "object", "additionalProperties": values}


def switch(title: str, description: str, **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "boolean", **keywords}


def integer(title: str, description: str, **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "integer", **keywords}


def list_of(title: str, description: str, items: dict[str, Any], **keywords: Any) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "array", "items": items, **keywords}


CA_CERT = text("Private CA", "PEM certificates to trust in place of the system's.")
PROXY = text("Outbound proxy", "An HTTP proxy to connect through, such as http://proxy:3128.")
FIXED_HEADERS = table("Fixed headers", "Sent with every request. Secrets belong in a credential.", SCALAR)
USER_NAME = text("User name", "The secret is this user's password.")
USER_AND_PASSWORD = object_schema({"username": USER_NAME}, "username")
