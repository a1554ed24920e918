"""Commands and settings to paste into a client, to connect it to this gateway. No snippet holds a key."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from registry.snapshot import CapabilityEntry

_SERVER = "agent-reach"
_BLANKS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


@dataclass(frozen=True)
class Snippet:
    client: str
    where: str
    text: str


def code_snippets(url: str, read: CapabilityEntry | None, context: dict[str, str]) -> list[Snippet]:
    """Return snippets that call the tool `read`, or else only list the tools, so that trying one changes nothing."""
    header = '-H "Authorization: Bearer $REACH_KEY"'
    named = f" -G --data-urlencode {shlex.quote('user_id=' + context['user_id'])}" if "user_id" in context else ""
    curl = [f"curl {shlex.quote(f'{url}/v1/tools')} {header}{named}"]
    stated = ", ".join(f"{name}={value!r}" for name, value in context.items())
    python = ["from reach_client import Reach", f"reach = Reach({url!r})" + (stated and f".with_context({stated})")]
    if read:
        params = _sample_params(read)
        body = {"capability": read.name, "params": params} | ({"context": context} if context else {})
        curl.append(f"curl {shlex.quote(f'{url}/v1/call')} {header} \\\n  -d {shlex.quote(json.dumps(body))}")
        python.append(f"print(reach.call({read.name!r}, {params!r}).result)")
    else:
        python.append("print(reach.tools())")
    return [
        Snippet("curl", _("In a shell, with the key in REACH_KEY."), "\n".join(curl)),
        Snippet(
            "Python",
            _("After pip install ./client in the Agent-Reach clone, with the key in REACH_KEY."),
            "\n".join(python),
        ),
    ]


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
    return [
        Snippet(
            "Claude Desktop",
            _("In claude_desktop_config.json, with the key in place of YOUR_KEY. It needs Node.js."),
            json.dumps({"mcpServers": {_SERVER: bridge}}, indent=2),
        ),
        Snippet(
            "Claude Code",
            _("In a shell, with the key in REACH_KEY."),
            f'claude mcp add --transport http {_SERVER} {shlex.quote(mcp)} --header "Authorization: Bearer $REACH_KEY"',
        ),
        Snippet(
            "Cursor",
            _("In ~/.cursor/mcp.json. Start Cursor with the key in REACH_KEY."),
            json.dumps({"mcpServers": {_SERVER: cursor}}, indent=2),
        ),
        Snippet("VS Code", _("In .vscode/mcp.json. VS Code asks for the key."), json.dumps(vs_code, indent=2)),
        Snippet(
            "Codex",
            _("In ~/.codex/config.toml. Start Codex with the key in REACH_KEY."),
            f'[mcp_servers.{_SERVER}]\nurl = {json.dumps(mcp)}\nbearer_token_env_var = "REACH_KEY"',
        ),
    ]


def _sample_params(tool: CapabilityEntry) -> dict[str, Any]:
    properties = tool.input_schema.get("properties", {})
    return {name: _sample(name, properties.get(name)) for name in tool.input_schema.get("required", ())}


def _sample(name: str, schema: Any) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    offered = (*schema.get("examples", ()), schema.get("default"), *schema.get("enum", ()))
    blank = _BLANKS.get(str(schema.get("type")), name.upper())
    return next((each for each in offered if isinstance(each, str | int)), blank)
