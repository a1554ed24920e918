"""Supplies the current `Login` of one credential, with the secret from its file and its token where it has those."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from reach_base.deadline import Deadline
from reach_base.event_loop import will_block
from registry.adapters.base import Adapter, Login
from registry.adapters.errors import NoLogin
from registry.credentials.token_store import HeldToken, TokenStore
from registry.credentials.tokens import RecentSecrets, TokenCache
from registry.models import Credential

MAX_BYTES = 65536
# However many calls there are, a file is read no more often than this.
FRESH_SECONDS = 0.5
# A rotation may leave the file missing or empty for a moment. Past this, it was taken away on purpose.
GRACE_SECONDS = 10
# A process that has no earlier secret to go on with waits this long for a missing file.
FILE_WAIT_SECONDS = 2


class Unreadable(Exception):
    """A secret file cannot be used. The message completes a sentence that starts with the file's name."""


def read_secret_file(path: str) -> str:
    try:
        # Opening a pipe would block.
        if not Path(path).is_file():
            raise Unreadable("does not exist, or is not a regular file")
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Unreadable(f"is larger than {MAX_BYTES} bytes")
        secret = content.decode("utf-8-sig").strip("\r\n")
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise Unreadable("is not UTF-8 text") from None
    if not secret:
        raise Unreadable("is empty")
    return secret


class SecretFile:
    """A secret that is read from a file again and again, by its path, so that a swapped symlink is noticed too."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.problem = ""
        self._secret = ""
        self._read_at = float("-inf")
        self._unreadable_since = 0.0
        self._lock = threading.Lock()

    def secret(self, *, fresh: bool = False) -> str:
        """Return the secret, or "" if there is none to use. `problem` then says why."""
        if fresh or self._lock.locked() or time.monotonic() - self._read_at >= FRESH_SECONDS:
            will_block()
        with self._lock:
            now = time.monotonic()
            if fresh or now - self._read_at >= FRESH_SECONDS:
                self._read_at = now
                try:
                    self._secret, self.problem = read_secret_file(self.path), ""
                except Unreadable as error:
                    if not self.problem:
                        self._unreadable_since = now
                    self.problem = str(error)
            return "" if self.unreadable_seconds() > GRACE_SECONDS else self._secret

    def unreadable_seconds(self) -> float:
        return time.monotonic() - self._unreadable_since if self.problem else 0.0


@dataclass(frozen=True)
class Prepared:
    """A `Login` that is ready to send, with its token if it needs one."""

    configured: Login
    token: HeldToken | None = None

    @property
    def login(self) -> Login:
        return replace(self.configured, token=self.token.value) if self.token else self.configured


class CredentialSource:
    """Supplies one credential's `Login`. It outlives snapshots while the credential and service are unchanged."""

    def __init__(self, row: Credential, stored: Login, adapter: Adapter, previous: "CredentialSource | None") -> None:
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
        """Return the `Login` without a token, or None while its secret file is missing."""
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

    def available(self) -> Prepared | None:
        """Return a `Login` that can be sent without waiting for a file or a token, if there is one."""
        if not (login := self.configured()):
            return None
        if not (cache := self._tokens(login)):
            return Prepared(login)
        return Prepared(login, token) if (token := cache.available()) else None

    def obtain(self, deadline: Deadline) -> Prepared:
        """Return a `Login` that can be sent, waiting for its file or token if need be. Raises `NoLogin`."""
        while not (login := self.configured()):
            assert self._file
            if deadline.passed() or self._file.unreadable_seconds() > FILE_WAIT_SECONDS:
                raise NoLogin(f"The secret_file of credential {self._row.name} {self._file.problem}.", transient=False)
            time.sleep(min(0.1, deadline.remaining()))
        cache = self._tokens(login)
        return Prepared(login, cache.obtain(deadline) if cache else None)

    def discard(self, prepared: Prepared) -> None:
        """Stop using a token that the service has refused."""
        if prepared.token and self._cache:
            self._cache.discard(prepared.token)

    def may_have_fingerprint(self, fingerprint: str) -> bool:
        """Whether a token with this fingerprint can be for the present secrets. True while their file is missing."""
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
