"""Ties the parts together: find the caller's session, check the tool's definition, and call it once."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.problems import Problem
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply, Target
from registry.adapters.errors import NotSent
from registry.adapters.http.base import OverHttp
from registry.adapters.mcp import pins, results, schemas
from registry.adapters.mcp.messages import Channel, Message
from registry.adapters.mcp.over_http import HttpChannel
from registry.adapters.mcp.session import ErrorAnswer, Link, Session
from registry.adapters.mcp.session_pool import SessionPool
from registry.adapters.mcp.stdio import StdioChannel
from registry.adapters.remote_calls import before_sending

# For each service, in each process.
MAX_SESSIONS = 1000
MAX_PROGRAMS = 16


class McpAdapter(OverHttp):
    name = "mcp"
    description = "The tools of an MCP server, over HTTP or stdio"
    service_schema = schemas.SERVICE
    endpoint_schema = schemas.ENDPOINT
    credential_schemas = OverHttp.credential_schemas | {"env": schemas.ENV_CREDENTIAL}

    def __init__(self, config: Config, limits: Limits) -> None:
        self._stdio = self.touches_host(config)
        (Adapter if self._stdio else OverHttp).__init__(self, config, limits)
        size = MAX_PROGRAMS if self._stdio else MAX_SESSIONS
        self._sessions = SessionPool(self._open_session, size, shared=config.get("shared_session", False))

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        return "program" in config

    @classmethod
    def login_touches_host(cls, config: Config, login_config: Config) -> bool:
        return cls.touches_host(config)

    @classmethod
    def runs_program(cls, config: Config) -> bool:
        return cls.touches_host(config)

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        if cls.touches_host(config):
            return [shlex.join([config["program"], *config.get("args", ())])]
        return super().addresses(config)

    @classmethod
    def server(cls, config: Config) -> str:
        return config["program"] if cls.touches_host(config) else super().server(config)

    @classmethod
    def base_url(cls, config: Config) -> str | None:
        return None if cls.touches_host(config) else super().base_url(config)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return Target(cls.server(config), (endpoint["tool"],))

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        program_per_caller = cls.runs_program(config) and not config.get("shared_session")
        return MAX_PROGRAMS if program_per_caller else super().default_slots(config, limits)

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return list(schemas.service_problems(config))

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        return Adapter.check_probe_path(path)

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type == "env":
            return exact_json.value_problems({"secret": login.secret})
        return super().check_login(login)

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if (login.type == "env") != cls.touches_host(config):
            return [Problem("type", "must be env for a program, and any other for a URL")]
        return () if login.type == "env" else super().check_login_addresses(config, login)

    def execute(self, attempt: Attempt) -> Reply:
        with self._sessions.session(attempt) as session:
            with before_sending("The tool's definition could not be checked."):
                link, tools = session.tools(replace(attempt, idempotency_key=None))
            return Reply(self._call(link, pins.accepted_tool(attempt.endpoint, tools), attempt))

    def list_tools(self, login: Login | None, deadline: Deadline) -> list[Message]:
        attempt = Attempt({}, {}, deadline, read_only=True, login=login)
        with self._sessions.session(attempt) as session:
            return session.tools(attempt)[1]

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.list_tools(login, deadline)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        if self._stdio:
            self.probe(login, deadline)
        else:
            super().connect(login, deadline)

    def close(self) -> None:
        self._sessions.close()
        if not self._stdio:
            super().close()

    def _call(self, link: Link, tool: Message, attempt: Attempt) -> object:
        try:
            return results.value_of(link.call(tool, attempt), attempt)
        except ErrorAnswer as error:
            raise results.failure_of(error, attempt) from None

    def _open_session(self, login: Login | None) -> Session:
        if login and (login.type == "env") != self._stdio:
            raise NotSent("The credential's type does not fit the service.", code="invalid_credential", transient=False)

        def open_channel() -> Channel:
            return StdioChannel(self.config, login, self.limits.reply_bytes) if self._stdio else HttpChannel(self)

        return Session(open_channel, self.config.get("revision", "auto"), self.limits.reply_bytes)
