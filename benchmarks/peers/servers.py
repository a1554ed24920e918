"""Sets up and runs the peers, on loopback, with update checks and telemetry off."""

import json
import os
import secrets
import subprocess
import time
from contextlib import suppress

import httpx
import yaml

from benchmarks import orders, processes
from benchmarks.peers.environments import HERE
from tests.support.certificates import Authority
from tests.support.programs import Program, free_port

# What would reach beyond the machine or limit the load, and then what costs ContextForge time on each call.
_CONTEXTFORGE_OFF = (
    *("RATE_LIMITING_ENABLED", "RATE_LIMITING_REDIS_ENABLED", "MCPGATEWAY_A2A_ENABLED", "DCR_ENABLED"),
    *("MCPGATEWAY_CATALOG_ENABLED", "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK", "OAUTH_DISCOVERY_ENABLED"),
    *("OTEL_ENABLE_OBSERVABILITY", "OBSERVABILITY_ENABLED"),
    *("TOKEN_USAGE_LOGGING_ENABLED", "DB_METRICS_RECORDING_ENABLED", "COMPRESSION_ENABLED", "DB_POOL_PRE_PING"),
    *("PERFORMANCE_TRACKING_ENABLED", "METRICS_AGGREGATION_ENABLED", "CORRELATION_ID_ENABLED"),
    "CLIENT_DISCONNECT_MIDDLEWARE_ENABLED",
)


class Peer:
    """By default an application under uvicorn, with the event loop and parser that Agent-Reach has."""

    application: str
    path: str

    def __init__(self, executable, folder, workers):
        folder.mkdir()
        self.executable, self.folder, self.workers = executable, folder, workers
        self.port, self.program = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    @property
    def pids(self):
        return [self.program.process.pid]

    def command(self):
        command = [self.executable, "-m", "uvicorn", self.application, "--host", "127.0.0.1", "--port", self.port]
        command += ["--workers", self.workers, "--loop", "uvloop", "--http", "httptools", "--backlog", 4096]
        return [*command, "--no-access-log", "--timeout-keep-alive", 75, "--timeout-worker-healthcheck", 120]

    def start(self):
        self.stop()
        self.program = Program(self.command(), self.folder / "log", env=self.variables, cwd=self.folder)
        self.program.wait_for(lambda: self._is_at_rest() and self._answers(), 300)

    def stop(self):
        if self.program:
            self.program.kill()

    def traffic(self, tool, revision):
        return orders.over_mcp(self.port, self.key, tool, revision, self.path, order_in=lambda shown: shown)

    def _is_at_rest(self):
        """One worker may answer while another is still starting."""
        before = processes.cpu_seconds(self.pids)
        time.sleep(1)
        return processes.cpu_seconds(self.pids) - before < 0.05

    def _answers(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False)


class FastMcp(Peer):
    application, path = "fastmcp_app:app", "/mcp"

    def set_up(self, tools, service_port, postgres):
        self.key = secrets.token_urlsafe()
        parameter = {"name": "order_id", "in": "path", "required": True, "schema": {"type": "string"}}
        operation = {"parameters": [parameter], "responses": {"200": {"description": "The order"}}}
        paths = {tool.path: {} for tool in tools}
        for tool in tools:
            paths[tool.path][tool.method.lower()] = {"operationId": tool.name, **operation}
        self.variables |= {
            "PYTHONPATH": str(HERE),
            "DESCRIPTION": json.dumps({"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths}),
            "SERVICE_URL": f"http://127.0.0.1:{service_port}",
            "SERVICE_TOKEN": orders.SERVICE_TOKEN,
            "CALLER_KEY": self.key,
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
            "FASTMCP_LOG_LEVEL": "ERROR",
        }
        self.start()


class Toolbox(Peer):
    """Google's MCP Toolbox: one compiled process that uses every core, and authenticates nobody.

    It exports telemetry only when given a `--telemetry-*` option, and inherits no variable that could name a collector.
    """

    path, key = "/mcp", "unchecked"

    def command(self):
        command = [self.executable, "--config", "tools.yaml", "--address", "127.0.0.1", "--port", self.port]
        return [*command, "--disable-version-check", "--disable-reload", "--log-level", "ERROR"]

    def set_up(self, tools, service_port, postgres):
        source = self._database(postgres) if postgres else self._service(service_port)
        documents = [{"kind": "source", "name": "shop", **source}, *map(self._tool, tools)]
        (self.folder / "tools.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))
        self.start()

    def _service(self, port):
        headers = {"Authorization": f"Bearer {orders.SERVICE_TOKEN}"}
        return {"type": "http", "baseUrl": f"http://127.0.0.1:{port}", "allowPrivateNetworks": True, "headers": headers}

    def _database(self, postgres):
        address = {"host": "127.0.0.1", "port": str(postgres.port), "database": "postgres"}
        return {"type": "postgres", **address, "user": postgres.user, "password": postgres.password}

    def _tool(self, tool):
        entry = {"kind": "tool", "name": tool.name, "source": "shop", "description": "One order."}
        parameters = [{"name": "order_id", "type": "string", "description": "The order's id."}]
        if isinstance(tool, orders.SqlTool):
            statement = tool.statement.replace(":order_id", "$1")
            return entry | {"type": "postgres-sql", "statement": statement, "parameters": parameters}
        path = tool.path.format(order_id="{{.order_id}}")
        return entry | {"type": "http", "method": tool.method, "path": path, "pathParams": parameters}


class ContextForge(Peer):
    application, path = "mcpgateway.main:app", "/mcp/"

    def set_up(self, tools, service_port, postgres):
        (self.folder / "authority.pem").write_text(Authority().pem)
        self.variables |= dict.fromkeys(_CONTEXTFORGE_OFF, "false") | {
            "DATABASE_URL": f"sqlite:///{self.folder}/contextforge.db",
            "CACHE_TYPE": "memory",
            "REDIS_URL": "",
            "SSRF_ALLOW_LOCALHOST": "true",
            "LOG_LEVEL": "ERROR",
            # It builds a TLS context for each call, which is quickest with one certificate.
            "SSL_CERT_FILE": str(self.folder / "authority.pem"),
        }
        self._module("mcpgateway.scripts.init_secrets", "--output", ".env")
        made = self._module("mcpgateway.utils.create_jwt_token", "-u", "admin@example.com", "--admin", "--exp", "1440")
        self.key = made.split()[-1]
        self.start()
        for tool in tools:
            entry = {
                "name": tool.name,
                "url": f"http://127.0.0.1:{service_port}{tool.path}",
                "integration_type": "REST",
                "request_type": tool.method,
                "input_schema": orders.SCHEMA,
                "auth_type": "bearer",
                "auth_token": orders.SERVICE_TOKEN,
            }
            headers = {"Authorization": f"Bearer {self.key}"}
            reply = httpx.post(
                f"{self.url}/v1/tools", json={"tool": entry}, headers=headers, trust_env=False, timeout=60
            )
            if not reply.is_success:
                raise SystemExit(f"ContextForge did not take the tool: {reply.status_code} {reply.text}")

    def _module(self, *arguments):
        done = subprocess.run(
            [self.executable, "-m", *arguments], env=self.variables, cwd=self.folder, capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"ContextForge could not be set up:\n{done.stdout}{done.stderr}")
        return done.stdout
