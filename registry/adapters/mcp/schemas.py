"""What can be configured, and what the schemas cannot say about it."""

import os
from collections.abc import Iterator
from typing import Any

from reach_base.problems import Problem, field_path
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters.base import Config
from registry.adapters.http import checks, config_schemas
from registry.adapters.http.config_schemas import choice, table, text
from registry.adapters.mcp.messages import HANDSHAKE_REVISION, STATELESS_REVISION

_VARIABLE = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}
_STDIO = {
    "program": text("Program", "In place of a URL: a server to run on this host, by its path or its name on PATH."),
    "args": {"title": "Arguments", "description": "The program's.", "type": "array", "items": {"type": "string"}},
    "cwd": text("Working folder", "The program's, as an absolute path."),
    "env": table("Environment", "The program's variables, beside PATH, HOME and LANG.", {"type": "string"})
    | {"propertyNames": _VARIABLE},
}
_REVISION = choice(
    "Revision",
    "Auto asks the server. Name the older one for a server that ignores that question.",
    *("auto", STATELESS_REVISION, HANDSHAKE_REVISION),
    default="auto",
)
_SHARED_SESSION = {
    "title": "Callers share a session",
    "description": "Only for a server that keeps nothing between calls. If off, each agent and end user has their own.",
    "type": "boolean",
    "default": False,
}
_EITHER_KIND = {"revision": _REVISION, "shared_session": _SHARED_SESSION}

SERVICE: dict[str, Any] = config_schemas.service_schema(
    "Server URL", "Of its Streamable HTTP endpoint, such as https://tools.example/mcp.", **_STDIO, **_EITHER_KIND
) | {"required": []}

ENDPOINT = object_schema(
    {
        "tool": text("Tool", "Its name at the server."),
        "definition": {
            "title": "Accepted definition",
            "description": "An import fills this in. The tool is called only while the server describes it so.",
            "type": "object",
        },
        "errors_change_nothing": {
            "title": "Errors change nothing",
            "description": "For a write: the tool has done nothing when it reports an error. If off, that is unknown.",
            "type": "boolean",
            "default": False,
        },
    },
    *("tool", "definition"),
)

ENV_CREDENTIAL = object_schema(
    {"name": text("Variable", "The variable in which a program gets the secret.") | _VARIABLE}, "name"
)


def service_problems(config: Config) -> Iterator[Problem]:
    if ("base_url" in config) == ("program" in config):
        yield Problem("base_url", "or else `program` is required, and not both")
        return
    other_kind = _STDIO.keys() if "base_url" in config else config.keys() - {*_STDIO, *_EITHER_KIND}
    for name in sorted(config.keys() & other_kind):
        yield Problem(name, f"applies only with {'program' if 'base_url' in config else 'base_url'}")
    if "base_url" in config:
        yield from checks.service_problems(config)
        return
    if os.sep in config["program"] and not os.path.isabs(config["program"]):
        yield Problem("program", "must be an absolute path, or a name on PATH")
    if not os.path.isabs(config.get("cwd", "/")):
        yield Problem("cwd", "must be an absolute path")
    for name in filter(looks_secret, config.get("env", ())):
        yield Problem(field_path(["env", name]), "looks like a secret; put it in a credential of type env")
