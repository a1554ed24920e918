"""Commands and settings to paste into a client, to connect it to this gateway. No snippet holds a key."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _

from registry.snapshot import CapabilityEntry

_SERVER = "agent-reach"
_HEADER = '"Authorization: Bearer $REACH_KEY"'
_IN_A_SHELL = _("In a shell, with the key in REACH_KEY.")
_BLANKS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


@dataclass(frozen=True)
class Snippet:
    client: str
    where: Any
    text: str


def code_snippets(url: str, read: CapabilityEntry | None, context: dict[str, str]) -> list[Snippet]:
    """Return snippets that call the tool `read`, or else only list the tools, so that trying one changes nothing."""
    named = f" -G --data-urlencode {shlex.quote('user_id=' + context['user_id'])}" if "user_id" in context else ""
    curl = [f"curl {shlex.quote(f'{url}/v1/tools')} -H {_HEADER}{named}"]
    stated = ", ".join(f"{name}={value!r}" for name, value in context.items())
    python = ["from reach_client import Reach", f"reach = Reach({url!r})" + (stated and f".with_context({stated})")]
    if read:
        properties = read.input_schema.get("properties", {})
        params = {name: _sample(name, properties.get(name)) for name in read.input_schema.get("required", ())}
        body = {"capability": read.name, "params": params} | ({"context": context} if context else {})
        curl.append(f"curl {shlex.quote(f'{url}/v1/call')} -H {_HEADER} \\\n  -d {shlex.quote(json.dumps(body))}")
        python.append(f"print(reach.call({read.name!r}, {params!r}).result)")
    else:
        python.append("print(reach.tools())")
    installed = _("After pip install ./client in the Agent-Reach clone, with the key in REACH_KEY.")
    return [Snippet("curl", _IN_A_SHELL, "\n".join(curl)), Snippet("Python", installed, "\n".join(python))]


def mcp_snippets(url: str) -> list[Snippet]:
    mcp = f"{url}/mcp"
    # Claude Desktop's file takes only local programs, and on Windows it splits their arguments at spaces.
    bridge = {
        "command": "npx",
        "args": ["-y", "mcp-remote", mcp, "--transport", "http-only", "--header", "Authorization:${REACH_LOGIN}"]
        + (["--allow-http"] if url.startswith("http:") else []),
        "env": {"REACH_LOGIN": "Bearer YOUR_KEY"},
    }
    cursor = {"url": mcp, "headers": {"Authorization": "Bearer ${env:REACH_KEY}"}}
    vs_code = {
        "inputs": [{"type": "promptString", "id": "reach-key", "description": "Agent-Reach key", "password": True}],
        "servers": {_SERVER: {"type": "http", "url": mcp, "headers": {"Authorization": "Bearer ${input:reach-key}"}}},
    }
    desktop, cursor_file = (json.dumps({"mcpServers": {_SERVER: each}}, indent=2) for each in (bridge, cursor))
    codex = f'[mcp_servers.{_SERVER}]\nurl = {json.dumps(mcp)}\nbearer_token_env_var = "REACH_KEY"'
    command = f"claude mcp add --transport http {_SERVER} {shlex.quote(mcp)} --header {_HEADER}"
    for_desktop = _("In claude_desktop_config.json, with the key in place of YOUR_KEY. It needs Node.js.")
    return [
        Snippet("Claude Desktop", for_desktop, desktop),
        Snippet("Claude Code", _IN_A_SHELL, command),
        Snippet("Cursor", _("In ~/.cursor/mcp.json. Start Cursor with the key in REACH_KEY."), cursor_file),
        Snippet("VS Code", _("In .vscode/mcp.json. VS Code asks for the key."), json.dumps(vs_code, indent=2)),
        Snippet("Codex", _("In ~/.codex/config.toml. Start Codex with the key in REACH_KEY."), codex),
    ]


def _sample(name: str, schema: Any) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    offered = (*schema.get("examples", ()), schema.get("default"), *schema.get("enum", ()))
    blank = _BLANKS.get(str(schema.get("type")), name.upper())
    return next((each for each in offered if isinstance(each, str | int)), blank)
