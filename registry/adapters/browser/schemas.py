"""What can be configured. Forms are generated from the titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters.http import config_schemas
from registry.adapters.http.config_schemas import SCALAR, choice, table, text

MAX_STEPS = 50


def _texts(title: str, description: str) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "array", "items": {"type": "string"}, "maxItems": 20}


def _steps(title: str, description: str) -> dict[str, Any]:
    listed = {"type": "array", "items": STEP, "minItems": 1, "maxItems": MAX_STEPS}
    return {"title": title, "description": description, **listed}


STEP = object_schema(
    {
        "open": text("Open", "A path under the base URL, with parameters in braces: /orders/{id}?tab={tab}."),
        "fill": text("Fill", "The selector of a text field."),
        "select": text("Select", "The selector of a drop-down list. The value is an option's value or label."),
        "check": text("Check", "The selector of a tick box or radio button. The value is true or false."),
        "click": text("Click", "The selector of a button or link."),
        "press": text("Press", "The selector of the element in which to press a key."),
        "wait": text("Wait", "The selector of what must become visible."),
        "extract": text("Extract", "The selector of the element to read."),
        "param": text("Parameter", "The parameter that gives the value."),
        "value": {"title": "Fixed value", "description": "In place of a parameter.", **SCALAR},
        "key": choice("Key", "The key to press.", "Enter", "Tab", "Escape", "ArrowDown", "ArrowUp", "Space"),
        "confirm": {"title": "Confirm", "description": "Answer OK if the page asks to confirm.", "type": "boolean"},
        "as": text("Field", "The result's field for what is read."),
        "each": text("Each", "Read a list: the selector of its items within the element."),
        "fields": table("Fields", "Read an object: a selector for each field.", {"type": "string", "minLength": 1}),
        "attribute": text("Attribute", "Read this attribute in place of the text."),
        "frame": text("Frame", "The selector of the iframe that holds the element."),
    }
)

_REFUSED = text("Refusal", "The selector of the message with which the site says no, having changed nothing.")

SERVICE = object_schema(
    {
        "base_url": text("Base URL", "What every path is added to, such as https://portal.example."),
        "origins": _texts("Other origins", "Where else pages may load from or lead to, such as https://sso.example."),
        "login_steps": _steps("Login steps", "They log in with the parameters username and password."),
        "login_refused_when": _REFUSED | {"title": "Refused login"},
        "logged_out_when": text("Logged out", "The selector of what shows only when logged out, as the login form."),
        **{name: config_schemas.SERVICE["properties"][name] for name in ("ca_cert", "proxy")},
    },
    "base_url",
)

ENDPOINT = object_schema(
    {
        "steps": _steps("Steps", "In order: open, fill, select, check, click, press, wait and extract."),
        "refused_when": _REFUSED,
        "reading_paths": _texts("Paths that only read", "Where a POST or a WebSocket changes nothing, as a search."),
    },
    "steps",
)

CREDENTIALS = {
    "password": object_schema({"username": text("User name", "The secret is this user's password.")}, "username"),
    "basic": object_schema({"username": text("User name", "For a site behind HTTP Basic.")}, "username"),
}
