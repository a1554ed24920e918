"""The MCP adapter: finds the caller's session, checks the tool's definition, and calls the tool once."""

from dataclasses import replace

from reach_base.deadline import Deadline
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply, Token
from registry.adapters.errors import NotSent, before_sending
from registry.adapters.http.base import HttpClient
from registry.adapters.mcp.http_channel import HttpChannel
from registry.adapters.mcp.messages import Channel, ErrorAnswer, Message, accepted_tool, failure_of, value_of
from registry.adapters.mcp.session import Session, SessionPool
from registry.adapters.mcp.settings import MAX_PROGRAMS, McpSettings
from registry.adapters.mcp.stdio_channel import StdioChannel

# For each service, in each process.
MAX_SESSIONS = 1000


class McpAdapter(McpSettings, Adapter):
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._http = None if self.runs_program(config) else HttpClient(config, limits)
        self.jump = self._http.jump if self._http else None
        size = MAX_SESSIONS if self._http else MAX_PROGRAMS
        self._sessions = SessionPool(self._open_session, size, shared=config.get("shared_session", False))

    def execute(self, attempt: Attempt) -> Reply:
        with self._sessions.session(attempt) as session:
            with before_sending("The tool's definition could not be checked."):
                link, tools = session.tools(replace(attempt, idempotency_key=None))
            try:
                return Reply(value_of(link.call(accepted_tool(attempt.endpoint, tools), attempt), attempt))
            except ErrorAnswer as error:
                raise failure_of(error, attempt) from None

    def list_tools(self, login: Login | None, deadline: Deadline) -> list[Message]:
        attempt = Attempt.for_probe(login, deadline)
        with self._sessions.session(attempt) as session:
            return session.tools(attempt)[1]

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.list_tools(login, deadline)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        if self._http:
            self._http.connect(login, deadline)
        else:
            self.probe(login, deadline)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        return self._http.fetch_token(login, deadline) if self._http else super().fetch_token(login, deadline)

    def close(self) -> None:
        self._sessions.close()
        if self._http:
            self._http.close()

    def _open_session(self, login: Login | None) -> Session:
        if login and (login.type == "env") != self.runs_program(self.config):
            raise NotSent("The credential's type does not fit the service.", code="invalid_credential", transient=False)

        def open_channel() -> Channel:
            return HttpChannel(self._http) if self._http else StdioChannel(self.config, login, self.limits.reply_bytes)

        return Session(open_channel, self.config.get("revision", "auto"), self.limits.reply_bytes)
