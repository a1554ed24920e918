"""Gets what one call authenticates with, such as a token, and decides whether a refused one deserves a second try."""

from django.db import Error as DatabaseError

from reach_base.deadline import Deadline
from reach_base.event_loop import in_thread
from registry.adapters.base import Login
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoLogin
from registry.credentials.source import CredentialSource, Prepared
from registry.snapshot import current_snapshot
from routing.calls.targets import Target


class CallLogins:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._source: CredentialSource | None = None
        # For the next attempt. Once it is here it is used, so a token with a very short life cannot cause a loop.
        self._prepared: Prepared | None = None
        self._waited_with: Login | None = None
        self._renewed: set[str] = set()

    @property
    def login(self) -> Login | None:
        return self._prepared.login if self._prepared else None

    def prepare(self, target: Target) -> bool:
        """Make `login` ready for this target if that needs no waiting, and say whether it is. If not, call `wait`."""
        source = target.credential.source if target.credential else None
        if source is not self._source or self._prepared is None:
            self._source, self._prepared = source, source.available() if source else None
        return source is None or self._prepared is not None

    def wait(self, deadline: Deadline) -> None:
        """Block until `login` is ready. Raises `NoLogin`."""
        assert self._source
        self._waited_with = self._source.configured()
        self._prepared = self._source.obtain(deadline)

    async def renew_after(self, target: Target, error: AdapterError) -> bool:
        """Say whether the next attempt would authenticate otherwise. True at most once for each credential."""
        prepared, self._prepared = self._prepared, None
        name = target.credential_name
        if not (self._source and isinstance(error, AuthenticationRefused | NoLogin)) or name in self._renewed:
            return False
        if prepared and prepared.token:
            self._source.discard(prepared)
        elif not await in_thread(_replaced, target, prepared.configured if prepared else self._waited_with):
            return False
        self._renewed.add(name)
        return not self._deadline.passed()


def _replaced(target: Target, used: Login | None) -> bool:
    """Whether the secret was replaced while the attempt was on its way."""
    try:
        service = current_snapshot().services.get(target.service.name)
    except DatabaseError:
        return False  # The refusal is a known outcome, which must still be stored.
    latest = service.credential(target.credential_name) if service else None
    return latest is None or (latest.source is not None and latest.source.configured(fresh=True) not in (used, None))
