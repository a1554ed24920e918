"""FastMCP's proxy for an OpenAPI description. It runs in FastMCP's environment, so it imports nothing of ours."""

import json
import os

import httpx2
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

client = httpx2.AsyncClient(
    base_url=os.environ["SERVICE_URL"],
    headers={"Authorization": f"Bearer {os.environ['SERVICE_TOKEN']}"},
    timeout=30,
    trust_env=False,
)
verifier = StaticTokenVerifier({os.environ["CALLER_KEY"]: {"client_id": "agent", "scopes": []}})
server = FastMCP.from_openapi(json.loads(os.environ["DESCRIPTION"]), client, auth=verifier)
app = server.http_app(json_response=True, stateless_http=True)
