"""Where the logins of one credential come from."""

import threading
import time
from dataclasses import dataclass, replace

from reach_base.deadline import Deadline
from registry.adapters.base import Adapter, Login
from registry.adapters.errors import NoLogin
from registry.logins.files import SecretFile
from registry.logins.masks import RecentSecrets
from registry.logins.token_store import HeldToken, TokenStore
from registry.logins.tokens import TokenCache
from registry.models import Credential

# A process that has no earlier secret to go on with waits this long for a missing file.
FILE_WAIT_SECONDS = 2


@dataclass(frozen=True)
class Prepared:
    """A login that can be sent now."""

    configured: Login
    token: HeldToken | None = None

    @property
    def login(self) -> Login:
        return replace(self.configured, token=self.token.value) if self.token else self.configured


class LoginSource:
    """Lives for as long as its credential and service stay as they are, through any number of snapshots."""

    def __init__(self, row: Credential, stored: Login, adapter: Adapter, previous: "LoginSource | None") -> None:
        self.stored = stored
        self.recent: RecentSecrets = previous.recent if previous else RecentSecrets()
        self._row = row
        self._adapter = adapter
        self._file = SecretFile(row.secret_file) if row.secret_file else None
        self._issuer = adapter.issuer(stored.type, stored.config)
        self._cache: TokenCache | None = None
        self._lock = threading.Lock()
        self._latest = stored
        self.remember(stored)
        self.configured()

    def serves(self, row: Credential, stored: Login, adapter: Adapter) -> bool:
        mine = (self._row.pk, self._row.secret_file, self._row.addresses, self.stored, self._adapter)
        return mine == (row.pk, row.secret_file, row.addresses, stored, adapter)

    def configured(self, *, fresh: bool = False) -> Login | None:
        """The login without any token. None while its file is missing."""
        if self._file is None:
            return self.stored
        if not (secret := self._file.secret(fresh=fresh)):
            return None
        login = self._latest
        if secret != login.secret:
            login = self._latest = replace(self.stored, secret=secret)
            self.remember(login)
        return login

    def is_ready(self) -> bool:
        """Whether an attempt could start at once. This asks neither the database nor a token server."""
        login = self.configured()
        return bool(login and (not (cache := self._tokens(login)) or cache.in_memory()))

    def at_hand(self) -> Prepared | None:
        if not (login := self.configured()):
            return None
        if not (cache := self._tokens(login)):
            return Prepared(login)
        return Prepared(login, token) if (token := cache.at_hand()) else None

    def obtain(self, deadline: Deadline) -> Prepared:
        """Waits if it must. Raises `NoLogin`."""
        while not (login := self.configured()):
            assert self._file
            if deadline.passed() or self._file.unreadable_seconds() > FILE_WAIT_SECONDS:
                raise NoLogin(f"The secret_file of credential {self._row.name} {self._file.problem}.", transient=False)
            time.sleep(min(0.1, deadline.remaining()))
        cache = self._tokens(login)
        return Prepared(login, cache.obtain(deadline) if cache else None)

    def discard(self, prepared: Prepared) -> None:
        """The service did not accept this login's token."""
        if prepared.token and self._cache:
            self._cache.discard(prepared.token)

    def may_have_fingerprint(self, fingerprint: str) -> bool:
        """Whether a stored token with it is this login's. While its file is missing, that cannot be ruled out."""
        login = self.configured()
        return login is None or self._store(login).fingerprint == fingerprint

    def remember(self, login: Login) -> None:
        self.recent.remember(self._adapter.secrets_on_the_wire(login))

    def _tokens(self, login: Login) -> TokenCache | None:
        if self._issuer is None:
            return None
        with self._lock:
            if self._cache is None or self._cache.login != login:
                self._cache = TokenCache(login, self._issuer, self._adapter, self._store(login), self.recent)
            return self._cache

    def _store(self, login: Login) -> TokenStore:
        return TokenStore(self._row.pk, self._row.name, login, self._row.addresses)
