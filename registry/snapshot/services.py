"""Services and their credentials as a snapshot holds them. Adapters and tokens carry over from the previous one."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.encryption import DecryptionFailed
from reach_base.event_loop import will_block
from reach_base.http.messages import RequestNotSent
from reach_base.redaction.secrets import Scrubber
from reach_base.store import master_keys
from registry import models
from registry.adapters import adapter_class, jump_hosts, proxies, stand_in
from registry.adapters.base import Adapter, Limits, Login
from registry.adapters.errors import NoLogin
from registry.credentials import secrets
from registry.credentials.source import CredentialSource

logger = logging.getLogger(__name__)

# Masking costs a pass over the reply for each credential, and a service may have one for every end user.
MASKED_TOGETHER = 10


@dataclass(frozen=True)
class CredentialEntry:
    name: str
    access: str
    # None when the stored secret cannot be decrypted.
    source: CredentialSource | None
    stale: bool
    mapped_to: frozenset[str]

    @classmethod
    def of(cls, row: models.Credential, adapter: Adapter, previous: "CredentialEntry | None") -> "CredentialEntry":
        source = previous.source if previous else None
        try:
            stored = Login(row.type, row.config, **secrets.read_secrets(row))
        except DecryptionFailed:
            source = None
        else:
            # Keeping the source keeps its token.
            if not (source and source.serves(row, stored, adapter)):
                source = CredentialSource(row, stored, adapter, source)
        return cls(row.name, row.access, source, secrets.is_stale(row), frozenset(row.mapped_to))

    @property
    def problem(self) -> str:
        """Why it cannot be used, or nothing."""
        if self.stale:
            return f"its service or token server has moved since the secret of {self.name} was entered"
        return "" if self.source else f"the secret of {self.name} cannot be decrypted"

    def login(self, deadline: Deadline, of: str = "jump host") -> Login:
        """Obtain the secret of a credential that no call chooses, such as a jump host's. Raises `NoLogin`."""
        if self.problem or not self.source:
            raise NoLogin(f"The {of}'s credential cannot be used: {self.problem}.", transient=False)
        return self.source.obtain(deadline).login


class _ProxyCredential:
    """Supplies the login to a service's proxy, and masks it where a proxy passes it on or shows it."""

    entry: CredentialEntry

    def __init__(self) -> None:
        self._sent: frozenset[str] = frozenset()
        self.scrub = Scrubber()

    def __call__(self, deadline: Deadline) -> tuple[str, str]:
        if self.entry.source and not self.entry.source.is_ready():
            will_block()
        try:
            login = self.entry.login(deadline, "proxy")
        except NoLogin as error:
            raise RequestNotSent(error.message, permanent=True) from None
        if not self._sent.issuperset(forms := proxies.ProxySettings.secrets_on_the_wire(login)):
            self._sent = self._sent.union(forms)
            self.scrub = Scrubber(self._sent)
        return login.config["username"], login.secret


class ServiceEntry:
    def __init__(self, row: models.Service, previous: "ServiceEntry | None") -> None:
        self.id = row.pk
        self.name = row.name
        self.rate_limit = row.rate_limit
        self.health_check = row.health_check
        self.enabled = row.enabled
        self.credentials_by = row.credentials_by
        self.destination = exact_json.digest([row.adapter, row.config])
        self.identity = f"{row.pk}:{self.destination.hex()[:16]}"
        self.limits, pools = _limits(row)
        rows = list(row.credentials.all())
        jump_row = next((each for each in rows if each.type == jump_hosts.CREDENTIAL_TYPE), None)
        proxy_row = next((each for each in rows if each.type == proxies.CREDENTIAL_TYPE), None)
        # Keeping the adapter keeps its open connections, which must not outlive the login that let them through.
        logins = [each and _login_state(each) for each in (jump_row, proxy_row)]
        self._adapter_basis: tuple[Any, ...] = (self.destination, pools, logins)
        kept = previous if previous and previous._adapter_basis == self._adapter_basis else None
        self._proxy: _ProxyCredential | None = kept._proxy if kept else _ProxyCredential() if proxy_row else None
        self.adapter: Adapter = kept.adapter if kept else _new_adapter(row, replace(pools, proxy_login=self._proxy))
        if proxy_row and self._proxy and not kept:
            self._proxy.entry = CredentialEntry.of(proxy_row, self.adapter, None)
        if jump_row and not kept and (jump := jump_hosts.jump_host_of(self.adapter)):
            jump.login = CredentialEntry.of(jump_row, self.adapter, None).login
        self._by_name: dict[str, CredentialEntry] = {
            each.name: CredentialEntry.of(each, self.adapter, previous.credential(each.name) if previous else None)
            for each in rows
            if each is not jump_row and each is not proxy_row
        }
        self.credentials = list(self._by_name.values())
        # For each agent, user or group, the credentials that are mapped to it.
        self.credentials_of: dict[str, list[CredentialEntry]] = {}
        for credential in self.credentials:
            for subject in credential.mapped_to:
                self.credentials_of.setdefault(subject, []).append(credential)

    def credential(self, name: str) -> CredentialEntry | None:
        return self._by_name.get(name)

    def scrub_recent(self, value: Any, used: CredentialEntry | None) -> Any:
        """Mask what `scrub` cannot know: tokens, the secrets of followed files, and secrets that were just replaced."""
        others = [each for each in self.credentials[:MASKED_TOGETHER] if each is not used]
        for credential in [used, *others]:
            if credential and credential.source:
                value = credential.source.recent.scrub(value)
        if self._proxy:
            value = self._proxy.scrub(value)
        if self.adapter.runs_program(self.adapter.config):
            # Read each time, as a rotation may just have added one.
            will_block()
            value = _master_key_scrubber(tuple(key.text() for key in master_keys.load()))(value)
        return value

    def known_secrets(self, used: CredentialEntry | None) -> set[str]:
        """List what a file from the service must not hold: its secrets and tokens, in the forms that are sent."""
        sources = [each.source for each in (used, *self.credentials[:MASKED_TOGETHER]) if each and each.source]
        found = {secret for each in sources for secret in self.adapter.secrets_on_the_wire(each.stored)}
        if self.adapter.runs_program(self.adapter.config):
            found.update(key.text() for key in master_keys.load())
        return found.union(*(each.recent.known() for each in sources))

    @cached_property
    def scrub(self) -> Scrubber:
        """Masks the service's stored secrets in a value."""
        logins = [credential.source.stored for credential in self.credentials if credential.source]
        return Scrubber(secret for login in logins for secret in self.adapter.secrets_on_the_wire(login))


@lru_cache(maxsize=1)
def _master_key_scrubber(keys: tuple[str, ...]) -> Scrubber:
    """Build a scrubber for the master keys, in both alphabets of base64."""
    return Scrubber([*keys, *(key.replace("+", "-").replace("/", "_") for key in keys)])


def _login_state(row: models.Credential) -> tuple[Any, ...]:
    return row.pk, row.config, row.secret_file, row.secret_set_at, row.addresses


def _new_adapter(row: models.Service, pools: Limits) -> Adapter:
    """Build the service's adapter. If that fails, return one that fails each call, so that other services go on."""
    try:
        return adapter_class(row.adapter)(row.config, pools)
    except Exception as error:
        # Every request waits for the snapshot that this is a part of.
        logger.exception("The adapter of %s could not be set up", row.name)
        return stand_in(row.adapter, f"could not be set up ({type(error).__name__})")(row.config, pools)


def _limits(row: models.Service) -> tuple[dict[str, int], Limits]:
    """Return the service's limits on calls, and its pool sizes.

    There is a connection for each slot, so that no wait can come between a call's last check and its sending.
    """
    pools = Limits(settings.REACH_MAX_REPLY_BYTES, settings.REACH_HTTP_CONNECTIONS, settings.REACH_SQL_CONNECTIONS)
    running = min(settings.REACH_SERVICE_RUNNING, adapter_class(row.adapter).default_slots(row.config, pools))
    limits = {"running": running, "waiting": settings.REACH_SERVICE_WAITING, "queued": settings.REACH_SERVICE_QUEUED}
    limits |= {name: int(value) for name, value in (row.limits or {}).items()}
    needed = limits["running"] + 1  # One for probes.
    http, sql = max(pools.http_connections, needed), max(pools.sql_connections, needed)
    return limits, replace(pools, http_connections=http, sql_connections=sql, home=settings.REACH_HOME)
