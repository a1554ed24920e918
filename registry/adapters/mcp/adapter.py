"""The MCP adapter: finds the caller's session, checks the tool's definition, and calls the tool once."""

from collections.abc import Callable
from dataclasses import replace

from reach_base import event_loop
from reach_base.deadline import Deadline
from reach_base.reply_limits import work_on_reply
from registry.adapters.base import READ_LINK, Adapter, Attempt, Config, Limits, Login, Reply, Token, asynchronous
from registry.adapters.errors import AdapterError, NotSent, before_sending
from registry.adapters.http.base import HttpClient
from registry.adapters.mcp.http_channel import HttpChannel, HttpEndpoint
from registry.adapters.mcp.messages import Channel, ErrorAnswer, Message, failure_of, resource_reply, tool_reply
from registry.adapters.mcp.session import Session, SessionPool, lost_session
from registry.adapters.mcp.settings import MAX_PROGRAMS, McpSettings
from registry.adapters.mcp.stdio_channel import StdioChannel
from registry.adapters.mcp.tool_lists import KeptLists

# For each service, in each process.
MAX_SESSIONS = 1000

_UNCHECKED = "The tool's definition could not be checked."


class McpAdapter(McpSettings, Adapter):
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._http = None if self.runs_program(config) else HttpClient(config, limits)
        self.jump = self._http.jump if self._http else None
        size = MAX_SESSIONS if self._http else MAX_PROGRAMS
        self._sessions = SessionPool(self._open_session, size, shared=config.get("shared_session", False))
        self._endpoint = HttpEndpoint(self._http, limits.http_connections) if self._http else None
        seconds = config.get("keep_tools_sec")
        self._lists = KeptLists(limits.reply_bytes, None if seconds is None else int(seconds))

    @asynchronous
    async def execute(self, attempt: Attempt) -> Reply:
        with self._sessions.session(attempt) as session:
            try:
                if attempt.endpoint == READ_LINK:
                    return await work_on_reply(resource_reply, await session.read(attempt))
                return await _call_tool(session, attempt)
            except ErrorAnswer as error:
                raise failure_of(error, attempt) from None

    def list_tools(self, login: Login | None, deadline: Deadline) -> dict[str, list[Message]]:
        """Ask the server now. Gives the definitions of each name, of which there is usually one."""
        attempt = Attempt.for_probe(login, deadline)
        with self._sessions.session(attempt) as session:
            return event_loop.run(session.tools(attempt))[1].definitions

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

    def _open_session(self, login: Login | None, login_digest: bytes) -> Session:
        if login and (login.type == "env") != self.runs_program(self.config):
            raise NotSent("The credential's type does not fit the service.", code="invalid_credential", transient=False)

        def open_channel(on_change: Callable[[], None]) -> Channel:
            if self._endpoint:
                return HttpChannel(self._endpoint, on_change)
            return StdioChannel(self.config, login, self.limits.reply_bytes, on_change)

        revision = self.config.get("revision", "auto")
        return Session(open_channel, revision, self.limits.reply_bytes, self._lists, login_digest)


async def _call_tool(session: Session, attempt: Attempt) -> Reply:
    """Check the tool's definition and call it. Only a read is made again, if it finds that its session is gone."""
    checking = replace(attempt, idempotency_key=None) if attempt.idempotency_key else attempt
    with before_sending(_UNCHECKED):
        link = await session.checked_by_kept_list(checking)
    if link:
        try:
            return await work_on_reply(tool_reply, await link.call(attempt), attempt)
        except AdapterError as error:
            # It may have failed because the tool has changed.
            session.drop_list()
            if not (attempt.read_only and lost_session(error)):
                raise
    with before_sending(_UNCHECKED):
        link = await session.checked_afresh(checking)
    return await work_on_reply(tool_reply, await link.call(attempt), attempt)
