"""Caches a credential's token in this process. One thread renews it for all callers, even if they stop waiting."""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from django.db import Error as DatabaseError

from reach_base.deadline import Deadline
from reach_base.event_loop import will_block
from reach_base.problems import printable
from reach_base.redaction.secrets import Scrubber
from reach_base.store.statements import release_connection
from registry.adapters.base import Adapter, Issuer, Login
from registry.adapters.errors import NoToken
from registry.credentials.token_store import HeldToken, TokenState, TokenStore

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Those used last are kept. An attempt adds its own again when it ends, however long it took.
GENERATIONS = 6
# How soon a process notices that another has renewed the token, which may have killed the old one.
READ_SECONDS = 1
POLL_SECONDS = 0.05
REASON_LENGTH = 300
# The lease lasts this much longer than the request, for storing its outcome.
LEASE_MARGIN_SECONDS = 5
# A rotated refresh token exists only in memory until it is stored, so a database that is away is waited for.
STORE_PAUSES = (0.2, 0.5, 1, 1, 1, 2, 5, 10, 20)

_THREAD_NAME = "token-renewal"


class RecentSecrets:
    """A credential's latest secrets and tokens, kept so that an echo of one that was just replaced is masked."""

    def __init__(self) -> None:
        self._generations: deque[frozenset[str]] = deque(maxlen=GENERATIONS)
        self._scrubber: Scrubber | None = None
        self._lock = threading.Lock()

    def remember(self, secrets: Iterable[str]) -> None:
        generation = frozenset(secrets)
        with self._lock:
            if generation in self._generations:
                self._generations.remove(generation)
            else:
                self._scrubber = None
            self._generations.append(generation)

    def known(self) -> frozenset[str]:
        with self._lock:
            return frozenset().union(*self._generations)

    def scrub(self, value: Any) -> Any:
        with self._lock:
            # A lone one is the stored secret, which the service's own scrubber masks.
            if len(self._generations) < 2:
                return value
            scrubber = self._scrubber = self._scrubber or Scrubber(frozenset().union(*self._generations))
        return scrubber(value)


class TokenCache:
    def __init__(self, login: Login, issuer: Issuer, adapter: Adapter, store: TokenStore, recent: RecentSecrets):
        self.login = login
        self._issuer = issuer
        self._adapter = adapter
        self._store = store
        self._recent = recent
        self._token: HeldToken | None = None
        self._refused: deque[str] = deque(maxlen=16)
        self._read_at = float("-inf")
        self._renewal: Future[HeldToken | NoToken] | None = None
        self._lock = threading.Lock()

    def in_memory(self) -> HeldToken | None:
        return self._if_usable(self._token)

    def available(self) -> HeldToken | None:
        """Return a token that can be used without waiting, if any. One near its expiry is renewed in the background."""
        if time.monotonic() - self._read_at >= READ_SECONDS:
            will_block()
            self._read_at = time.monotonic()
            state = self._read_store()
            if (token := self.in_memory()) and token.due and not (state.leased or state.error):
                self._join_renewal()
        return self.in_memory()

    def obtain(self, deadline: Deadline) -> HeldToken:
        """Return a usable token, waiting for a renewal if need be. Raises `NoToken`."""
        release_connection()
        while not deadline.passed():
            if token := self.in_memory():
                return token
            if wait([renewal := self._join_renewal()], deadline.remaining()).done:
                outcome = renewal.result()
                if isinstance(outcome, NoToken):
                    raise outcome.with_traceback(None)
                if outcome.id not in self._refused:
                    return outcome
        raise NoToken("The time ran out while waiting for a token.", code="timeout")

    def discard(self, token: HeldToken) -> None:
        if token.id not in self._refused:
            self._refused.append(token.id)

    def _if_usable(self, token: HeldToken | None) -> HeldToken | None:
        return token if token and not token.expired and token.id not in self._refused else None

    def _read_store(self) -> TokenState:
        state = self._store.read()
        if state.token:
            self._keep(state.token, state.former, state.refresh_token)
        return state

    def _keep(self, token: HeldToken, *related: str) -> None:
        self._recent.remember([*self._adapter.secrets_on_the_wire(self.login), token.value, *related])
        self._token = token

    def _join_renewal(self) -> Future[HeldToken | NoToken]:
        with self._lock:
            if self._renewal is None or self._renewal.done():
                renewal: Future[HeldToken | NoToken] = Future()
                threading.Thread(target=self._run, args=[renewal], name=_THREAD_NAME, daemon=False).start()
                self._renewal = renewal
            return self._renewal

    def _run(self, renewal: Future[HeldToken | NoToken]) -> None:
        try:
            renewal.set_result(self._renew())
        except DatabaseError as error:
            logger.warning("A token could not be read or stored: %s", type(error).__name__)
            renewal.set_result(NoToken("The token could not be read or stored."))
        except Exception:
            logger.error("Renewing a token failed:\n%s", self._recent.scrub(traceback.format_exc()))
            renewal.set_result(NoToken("Renewing the token failed unexpectedly.", transient=False))
        finally:
            release_connection()

    def _renew(self) -> HeldToken | NoToken:
        """Take the lease and fetch a token, or wait for the process that holds the lease to store one."""
        while True:
            state = self._read_store()
            token = self._if_usable(state.token)
            if token and not token.due:
                return token
            if state.error:
                return token or state.error
            if not state.leased and (claimed := self._store.claim(state, self._issuer.seconds + LEASE_MARGIN_SECONDS)):
                return self._fetch(claimed)
            release_connection()
            time.sleep(POLL_SECONDS)

    def _fetch(self, claimed: TokenState) -> HeldToken | NoToken:
        release_connection()
        former = claimed.token.value if claimed.token else ""
        # The old token goes along only so that an echo of it is masked.
        login = replace(self.login, refresh_token=claimed.refresh_token, token=former)
        self._recent.remember(self._adapter.secrets_on_the_wire(login))
        try:
            issued = self._adapter.fetch_token(login, Deadline.after(self._issuer.seconds))
        except NoToken as error:
            error.message = printable(self._recent.scrub(error.message), REASON_LENGTH)
            return _write_with_retries(partial(self._store.save_failure, claimed, error))
        token = HeldToken.of(issued)
        _write_with_retries(partial(self._store.save_token, claimed, token, issued.refresh_token))
        self._keep(token, former, issued.refresh_token or claimed.refresh_token)
        return token


def finish_renewals() -> None:
    """Wait for running renewals before the process stops. A refresh that is cut short can cost the whole grant."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.is_alive():
            thread.join()


def _write_with_retries(write: Callable[[], T]) -> T:
    for pause in STORE_PAUSES:
        try:
            return write()
        except DatabaseError:
            release_connection()
            time.sleep(pause)
    return write()
