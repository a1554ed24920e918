from dataclasses import dataclass
from functools import cached_property

from django.conf import settings

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.redaction import Scrubber
from registry import models, secrets
from registry.adapters import adapter_class
from registry.adapters.base import Adapter, Limits, Login


@dataclass(frozen=True)
class CredentialEntry:
    name: str
    access: str
    # None when the stored secret cannot be decrypted.
    login: Login | None
    stale: bool
    mapped_to: frozenset[str]

    @classmethod
    def of(cls, row: models.Credential) -> "CredentialEntry":
        try:
            login = Login(row.type, row.config, secrets.read_secret(row))
        except DecryptionFailed:
            login = None
        return cls(row.name, row.access, login, secrets.is_stale(row), frozenset(row.mapped_to))

    @property
    def problem(self) -> str:
        """Why it cannot be used, or nothing."""
        if self.stale:
            return f"its service has moved since the secret of {self.name} was entered"
        return "" if self.login else f"the secret of {self.name} cannot be decrypted"


class ServiceEntry:
    def __init__(self, row: models.Service, previous: "ServiceEntry | None") -> None:
        self.name = row.name
        self.enabled = row.enabled
        self.credentials_by = row.credentials_by
        self.destination = exact_json.digest([row.adapter, row.config])
        self.credentials = [CredentialEntry.of(credential) for credential in row.credentials.all()]
        # Keeping the adapter keeps its open connections.
        self.adapter: Adapter = (
            previous.adapter
            if previous and previous.destination == self.destination
            else adapter_class(row.adapter)(row.config, _limits())
        )

    @cached_property
    def scrub(self) -> Scrubber:
        logins = [credential.login for credential in self.credentials if credential.login]
        return Scrubber(secret for login in logins for secret in self.adapter.secrets_on_the_wire(login))


def _limits() -> Limits:
    return Limits(settings.REACH_MAX_REPLY_BYTES, settings.REACH_HTTP_CONNECTIONS, settings.REACH_SQL_CONNECTIONS)
