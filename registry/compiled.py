"""The parts of a snapshot: registry rows made ready for calls."""

import fnmatch
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.redaction import Scrubber
from reach_base.schemas import Schema, closed
from registry import models, secrets
from registry.adapters import adapter_class
from registry.adapters.base import Adapter, Limits, Login


@dataclass(frozen=True)
class AgentEntry:
    id: int
    name: str
    type: str
    enabled: bool

    @classmethod
    def of(cls, row: models.Agent) -> "AgentEntry":
        return cls(row.pk, row.name, row.type, row.enabled)


@dataclass(frozen=True)
class KeyEntry:
    id: int
    agent: AgentEntry


@dataclass(frozen=True)
class GrantEntry:
    text: str
    allows: bool
    action: str
    resource: str

    @classmethod
    def of(cls, row: models.Grant) -> "GrantEntry":
        return cls(str(row), row.effect == models.Grant.Effect.ALLOW, row.action, row.resource)

    def covers(self, service: str, capability: "CapabilityEntry") -> bool:
        if self.action not in ("*", capability.action):
            return False
        if self.resource.startswith("label:"):
            return self.resource == f"label:{capability.label}"
        return bool(self._pattern.match(f"{service}/{capability.name}"))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(self.resource))


@dataclass(frozen=True)
class RouteEntry:
    position: int
    service: str
    endpoint: dict[str, Any]


@dataclass(frozen=True)
class CapabilityEntry:
    id: int
    version: int
    name: str
    description: str
    state: str
    action: str
    label: str
    input_schema: dict[str, Any]
    idempotent: bool
    timeout_ms: int
    retries: int
    max_output_size: int | None
    routes: tuple[RouteEntry, ...]

    @classmethod
    def of(cls, row: models.Capability) -> "CapabilityEntry":
        same_name = {name: getattr(row, name) for name in cls.__dataclass_fields__ if name not in ("label", "routes")}
        routes = tuple(RouteEntry(route.position, route.service.name, route.endpoint) for route in row.routes.all())
        return cls(**same_name, label=row.permission_required, routes=routes)

    @property
    def is_read(self) -> bool:
        return self.action == models.Action.READ

    @cached_property
    def params_schema(self) -> Schema:
        return Schema(closed(self.input_schema))

    @cached_property
    def meaning(self) -> bytes:
        """Changes whenever the same parameters could come to do something else."""
        routes = [[route.service, route.endpoint] for route in self.routes]
        return _digest([self.id, self.action, self.idempotent, self.input_schema, routes])


@dataclass(frozen=True)
class CredentialEntry:
    name: str
    access: str
    # None when the stored secret cannot be decrypted.
    login: Login | None
    stale: bool

    @classmethod
    def of(cls, row: models.Credential) -> "CredentialEntry":
        try:
            login = Login(row.type, row.config, secrets.read_secret(row))
        except DecryptionFailed:
            login = None
        return cls(row.name, row.access, login, secrets.is_stale(row))


class ServiceEntry:
    def __init__(self, row: models.Service, previous: "ServiceEntry | None") -> None:
        self.name = row.name
        self.enabled = row.enabled
        self.destination = _digest([row.adapter, row.config])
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


def _digest(value: Any) -> bytes:
    return hashlib.sha256(exact_json.canonical(value)).digest()


def _limits() -> Limits:
    return Limits(settings.REACH_MAX_REPLY_BYTES, settings.REACH_HTTP_CONNECTIONS, settings.REACH_SQL_CONNECTIONS)
