"""The settings of the MCP adapter, and their checks."""

import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl

from reach_base import exact_json
from reach_base.problems import Problem, field_path, printable
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters.base import AdapterSettings, Config, Limits, Login, Target
from registry.adapters.fields import field, integer, list_of, option, switch, table, text
from registry.adapters.http import config_schemas
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.mcp.messages import HANDSHAKE_REVISION, STATELESS_REVISION

_VARIABLE = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}
_STDIO = {
    "program": text("Program", "In place of a URL: a server to run on this host, by its path or its name on PATH."),
    "args": list_of("Arguments", "The program's.", {"type": "string"}),
    "cwd": text("Working folder", "The program's, as an absolute path."),
    "env": table("Environment", "The program's variables, beside PATH, HOME and LANG.", {"type": "string"})
    | {"propertyNames": _VARIABLE},
}
_REVISION = option(
    "Revision",
    "Auto asks the server. Naming it saves that question, which some older servers are slow to refuse.",
    *("auto", STATELESS_REVISION, HANDSHAKE_REVISION),
)
_SHARED_SESSION = switch(
    "Callers share a session",
    "Only for a server that keeps nothing between calls. If off, each agent and end user has their own.",
    default=False,
)
_KEEP_TOOLS = integer(
    "Keep the tool list (seconds)",
    "How long a tool that has changed may go unnoticed. Blank lets the server say; 0 checks before every call.",
    minimum=0,
    maximum=3600,
)
_EITHER_KIND = {"revision": _REVISION, "shared_session": _SHARED_SESSION, "keep_tools_sec": _KEEP_TOOLS}

SERVICE: dict[str, Any] = config_schemas.service_schema(
    "Server URL", "Of its Streamable HTTP endpoint, such as https://tools.example/mcp.", **_STDIO, **_EITHER_KIND
) | {"required": []}

_ENDPOINT = {
    "tool": text("Tool", "Its name at the server."),
    "definition": field(
        "object",
        "Accepted definition",
        "An import fills this in. The tool is called only while the server describes it so.",
    ),
    "errors_change_nothing": switch(
        "Errors change nothing",
        "For a write: the tool has done nothing when it reports an error. If off, that is unknown.",
        default=False,
    ),
}

_SECRET_VARIABLE = text("Variable", "The variable in which a program gets the secret.") | _VARIABLE
ENV_CREDENTIAL = object_schema({"name": _SECRET_VARIABLE}, "name")

MAX_PROGRAMS = 16


class McpSettings(HttpServiceSettings):
    name = "mcp"
    description = "The tools of an MCP server, over HTTP or stdio"
    reads_links = True
    service_schema = SERVICE
    endpoint_schema = object_schema(_ENDPOINT, "tool", "definition")
    credential_schemas = HttpServiceSettings.credential_schemas | {"env": ENV_CREDENTIAL}

    @classmethod
    def runs_program(cls, config: Config) -> bool:
        return "program" in config

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        if cls.runs_program(config):
            return [shlex.join([config["program"], *config.get("args", ())])]
        return super().addresses(config)

    @classmethod
    def server(cls, config: Config) -> str:
        return config["program"] if cls.runs_program(config) else super().server(config)

    @classmethod
    def base_url(cls, config: Config) -> str | None:
        return None if cls.runs_program(config) else super().base_url(config)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return Target(cls.server(config), (endpoint["tool"],))

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        program_per_caller = cls.runs_program(config) and not config.get("shared_session")
        return MAX_PROGRAMS if program_per_caller else super().default_slots(config, limits)

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        if ("base_url" in config) == ("program" in config):
            yield Problem("base_url", "or else `program` is required, and not both")
            return
        other_kind = _STDIO.keys() if "base_url" in config else config.keys() - {*_STDIO, *_EITHER_KIND}
        for name in sorted(config.keys() & other_kind):
            yield Problem(name, f"applies only with {'program' if 'base_url' in config else 'base_url'}")
        if "base_url" in config:
            address, _, query = config["base_url"].partition("?")
            yield from super().check_service({**config, "base_url": address})
            yield from (Problem("base_url", problem) for problem in _query_problems(query))
            return
        if os.sep in config["program"] and not os.path.isabs(config["program"]):
            yield Problem("program", "must be an absolute path, or a name on PATH")
        if not os.path.isabs(config.get("cwd", "/")):
            yield Problem("cwd", "must be an absolute path")
        for name in filter(looks_secret, config.get("env", ())):
            yield Problem(field_path(["env", name]), "looks like a secret; put it in a credential of type env")

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        return AdapterSettings.check_probe_path(path)

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type == "env":
            return exact_json.value_problems({"secret": login.secret})
        return super().check_login(login)

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if (login.type == "env") != cls.runs_program(config):
            return [Problem("type", "must be env for a program, and any other for a URL")]
        return () if login.type == "env" else super().check_login_addresses(config, login)


def _query_problems(query: str) -> Iterator[str]:
    if "#" in query or not query.isprintable() or " " in query:
        yield "must not contain #, spaces or control characters"
    for name, _ in parse_qsl(query):
        # Hosted servers often call it just `key`.
        if looks_secret(name) or name.lower() == "key":
            yield f"has '{printable(name)}', which looks like a secret; put it in a credential of type api_key"
