"""The sessions of one service. A server may keep state in a session, so each serves one login and one caller."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from reach_base import exact_json
from registry.adapters.base import Attempt, Login
from registry.adapters.mcp.session import Session

# A digest of the login, and the caller.
_Key = tuple[bytes, str]


class SessionPool:
    """Beyond `size`, it closes those that have been idle longest. The service's slots limit how many are in use."""

    def __init__(self, open_session: Callable[[Login | None], Session], size: int, shared: bool) -> None:
        self._open_session, self._size, self._shared = open_session, size, shared
        self._sessions: OrderedDict[_Key, Session] = OrderedDict()
        self._users: Counter[Session] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def session(self, attempt: Attempt) -> Iterator[Session]:
        login = attempt.login
        login_digest = exact_json.digest(login and [login.type, dict(login.config), login.secret, login.refresh_token])
        key = (login_digest, "" if self._shared else attempt.caller)
        with self._lock:
            # One that only probes have used holds nobody's state, and its program has already started.
            known = self._sessions.pop(key, None) or self._sessions.pop((login_digest, ""), None)
            session = self._sessions[key] = known or self._open_session(login)
            self._users[session] += 1
            self._close_surplus()
        try:
            yield session
        finally:
            with self._lock:
                self._users[session] -= 1
                if not self._users[session]:
                    del self._users[session]
                self._close_surplus()

    def close(self) -> None:
        """Those in use are closed when their last call ends."""
        with self._lock:
            self._size = 0
            self._close_surplus()

    def _close_surplus(self) -> None:
        idle = (key for key, session in self._sessions.items() if session not in self._users)
        for key in list(islice(idle, max(0, len(self._sessions) - self._size))):
            self._sessions.pop(key).close()
