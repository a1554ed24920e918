"""The `credentials` section of a manifest: which secrets an entry brings or keeps, and whom it is mapped to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.db.models import QuerySet

from reach_base.encryption import DecryptionFailed
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema, object_schema
from reach_base.store.keyring import keyring
from reach_base.times import timestamp
from registry.access import ownership
from registry.adapters import adapter_class, jump_hosts, proxies
from registry.adapters.base import Login
from registry.alerts import expiry_notice
from registry.credentials import secrets
from registry.credentials.source import Unreadable, read_secret_file
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, BrokenRow, Document, Kind, WriteContext
from registry.manifests.kinds.grants import SUBJECT, SUBJECT_FORMS
from registry.models import Agent, Credential, Person, Service

_SECRET = {"type": "string", "minLength": 1, "maxLength": 65536, "writeOnly": True}
_HOST_SOURCES = ("secret_env", "secret_file", "refresh_token_env", "private_key_env")


@dataclass(repr=False)
class EntrySecrets:
    # What was stored before, for the same service and type.
    stored: dict[str, str]
    readable: bool
    # Every secret that the credential needs. That of a followed file is empty if it cannot be read.
    values: dict[str, str] = field(default_factory=dict)
    # The names of those that the author did not give.
    kept: list[str] = field(default_factory=list)
    # The names of those that the host's variables or files still hold as they were before.
    reread: list[str] = field(default_factory=list)


def sources_of(name: str) -> tuple[str, ...]:
    """Name the fields through which one secret can be given."""
    return (name, f"{name}_env", "secret_file") if name == "secret" else (name, f"{name}_env")


def entry_secrets(
    row: Credential, service: Service, document: Document, needed: list[str], context: WriteContext
) -> EntrySecrets:
    """Collect each needed secret from the entry, the host's environment or file, or what is stored."""
    unneeded = (source for name in secrets.SECRET_NAMES if name not in needed for source in sources_of(name))
    raise_if_any(Problem(each, "is not used with this type and config") for each in unneeded if document.get(each))
    earlier = None
    if row.pk:
        with suppress(DecryptionFailed):
            earlier = secrets.read_secrets(row)
    stored = earlier if (row.service_id, row.type) == (service.pk, document["type"]) else None
    entry = EntrySecrets(stored or {}, readable=stored is not None)
    for name in needed:
        if name == "secret" and document["secret_file"]:
            unchanged = entry.readable and row.secret_file == document["secret_file"]
            entry.values[name] = _from_file(document["secret_file"], context, unchanged)
            given, as_before = context.author.on_host, row.secret_file == document["secret_file"]
        else:
            value = _given(name, row, document, context, can_keep=name in entry.stored)
            entry.values[name], given = value or entry.stored[name], bool(value)
            as_before = name not in document and value in (earlier or {}).values()
        if not given:
            entry.kept.append(name)
        elif as_before:
            entry.reread.append(name)
    return entry


def store_entry_secrets(row: Credential, entry: EntrySecrets, file_changed: bool, context: WriteContext) -> None:
    """Store changed secrets. Only those that the author gave are bound to a new address, so none moves unseen."""
    to_store = {name: value for name, value in entry.values.items() if not (name == "secret" and row.secret_file)}
    stale, kept = secrets.is_stale(row), entry.kept
    if stale and entry.reread:
        old, new = (", ".join(addresses) for addresses in (row.addresses, secrets.current_addresses(row)))
        # A variable that is merely still set is no decision to send the secret elsewhere.
        if context.unattended or row.service.name not in context.named_services:
            kept = [*kept, *entry.reread]
            how = f"run `reach apply` on its entry together with that of service {row.service}"
            context.notes.append(f"credential {row} was given for {old}; to send the same secret to {new}, {how}")
        else:
            context.notes.append(f"credential {row} was given for {old}, and the same secret now goes to {new}")
    if stale and kept and len(kept) < len(entry.values):
        raise InvalidInput(*(Problem(name, "must be given again too, as an address has changed") for name in kept))
    rebind = not kept and (stale or not entry.readable)
    if rebind or file_changed or to_store != entry.stored:
        keyring.refresh()
        secrets.store_secrets(row, to_store, secrets.current_addresses(row) if rebind else row.addresses)


def _from_file(path: str, context: WriteContext, unchanged: bool) -> str:
    if not (context.author.on_host or unchanged):
        raise InvalidInput(Problem("secret_file", "reads a file of the host, so only `reach apply` may use it"))
    try:
        return read_secret_file(path)
    except Unreadable as error:
        if context.author.on_host:
            raise InvalidInput(Problem("secret_file", str(error))) from None
        return ""


def _given(name: str, row: Credential, document: Document, context: WriteContext, can_keep: bool) -> str | None:
    """Return the secret that came with the entry, or None to keep the stored one."""
    source = f"{name}_env"
    if name in document:
        return document[name]
    if not (document[source] or can_keep):
        raise InvalidInput(Problem(name, f"is required; in a manifest, name its variable in {source}"))
    can_keep = can_keep and document[source] == getattr(row, source)
    return base.from_environment("credential", document, name, context, can_keep, check=lambda _: None)


def _passage_problem(row: Credential, first: Credential) -> Problem | None:
    """Check the credential of a jump host or a proxy."""
    way = row.type.replace("_", " ")
    if row.mapped_to:
        return Problem("mapped_to", f"must be empty, as every call goes through the {way} with this one login")
    return None if first is row else Problem("type", f"{row.service} already has the {way}'s credential {first}")


def _subject_problem(row: Credential, first: Credential, subject: str, agents: set[str]) -> Problem | None:
    mode = row.service.credentials_by
    for_users = subject.startswith(("user:", "group:"))
    if subject and (mode == Service.CredentialsBy.SHARED or (for_users and mode != Service.CredentialsBy.USER)):
        needed = "user" if for_users else "agent"
        return Problem("mapped_to", f"has '{subject}', which needs `credentials_by: {needed}` on {row.service}")
    if subject not in ("", "*") and ":" not in subject and subject not in agents:
        return base.no_such("agent", subject, "mapped_to", agents)
    if first is row:
        return None
    if subject:
        return Problem("mapped_to", f"'{subject}' already has the {row.access} credential {first}")
    return Problem("access", f"{row.service} already has the {row.access} credential {first}; replace or remove it")


class CredentialKind(Kind[Credential]):
    section = "credentials"
    label = "credential"
    model = Credential
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "service": NAME,
            "type": {"type": "string"},
            "access": {"enum": Credential.Access.values, "default": "write"},
            "mapped_to": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "default": []},
            "config": {"type": "object", "default": {}},
            "secret_env": base.VARIABLE,
            "secret_file": {"type": "string", "maxLength": 4096, "default": ""},
            "secret": _SECRET,
            "refresh_token_env": base.VARIABLE,
            "refresh_token": _SECRET,
            "private_key_env": base.VARIABLE,
            "private_key": _SECRET,
            "expires_at": {"type": "string", "maxLength": 40, "default": ""},
        },
        *("name", "service", "type"),
    )
    columns = ("name", "description", "type", "access", "mapped_to", "config", *_HOST_SOURCES)
    open_to_owners = True
    owner_fields = frozenset({"description"})
    admin_fields = frozenset({"mapped_to", *_HOST_SOURCES})
    depends_on_capabilities = False

    def rows(self) -> QuerySet[Credential]:
        return Credential.objects.select_related("service")

    def owned_by(self, person: Person) -> QuerySet[Credential]:
        return Credential.objects.filter(service__in=ownership.owned_services(person))

    def services_in(self, document: Document) -> list[str]:
        return [document["service"]]

    def check(self, document: Document) -> Iterator[Problem]:
        for name in secrets.SECRET_NAMES:
            if len(used := [source for source in sources_of(name) if document.get(source)]) > 1:
                yield Problem(used[0], f"cannot be given together with {used[1]}")
        if document["secret_file"] and not os.path.isabs(document["secret_file"]):
            yield Problem("secret_file", "must be an absolute path")
        try:
            _expiry(document["expires_at"])
        except (ValueError, OverflowError):
            yield Problem("expires_at", "must be a date or a time, such as 2030-06-30 or 2030-06-30T12:00:00Z")
        for index, subject in enumerate(document["mapped_to"]):
            if not SUBJECT.fullmatch(subject):
                yield Problem(f"mapped_to[{index}]", SUBJECT_FORMS)

    def related_values(self, row: Credential) -> Document:
        return {"service": row.service.name, "expires_at": timestamp(row.expires_at) if row.expires_at else ""}

    def state(self, row: Credential) -> Document:
        return self.document(row) | {"secret_set_at": row.secret_set_at and row.secret_set_at.isoformat()}

    def can_skip(self, row: Credential, document: Document, context: WriteContext) -> bool:
        if document["service"] in context.changed_services:
            return False
        adapter = adapter_class(row.service.adapter)
        public = {name: value for name, value in document.items() if name not in secrets.SECRET_NAMES}
        if adapter.unavailable or secrets.is_stale(row) or not same(self.with_defaults(self.document(row)), public):
            return False
        needed = proxies.settings_for(adapter, row.type).secret_names(row.type, row.config)
        scratch = WriteContext(context.author)  # If the entry has to be saved, that gives its notes.
        try:
            entry = entry_secrets(row, row.service, document, needed, scratch)
        except InvalidInput:
            return False
        if unchanged := entry.readable and entry.values == entry.stored and not row.secret_file:
            context.notes += scratch.notes
        return unchanged

    def save(self, row: Credential, document: Document, context: WriteContext) -> None:
        service = base.named(Service, document["service"], "service")
        if (cause := adapter_class(service.adapter).unavailable) and _keeps_authentication(row, service, document):
            context.notes.append(f"credential {row} keeps its stored secrets, as {cause}")
            row.expires_at = _expiry(document["expires_at"])
            super().save(row, document, context)
            return
        adapter = proxies.settings_for(base.installed_adapter(service, "service"), document["type"])
        raise_if_any(_config_problems(service, document))
        unchanged = (row.service_id, row.type, row.config) == (service.pk, document["type"], document["config"])
        touches_host = adapter.login_touches_host(service.config, document["config"])
        if touches_host and not (unchanged or context.author.on_host):
            raise InvalidInput(Problem("config", base.HOST_ONLY))
        needed = adapter.secret_names(document["type"], document["config"])
        entry = entry_secrets(row, service, document, needed, context)
        login = Login(document["type"], document["config"], **entry.values)
        problems = [*adapter.check_login(login), *adapter.check_login_addresses(service.config, login)]
        # A followed file that is away for now must not keep an admin from editing the rest.
        raise_if_any(problem for problem in problems if entry.values.get(problem.field) != "")
        file_changed = row.secret_file != document["secret_file"]
        row.service, row.expires_at = service, _expiry(document["expires_at"])
        super().save(row, document, context)
        store_entry_secrets(row, entry, file_changed, context)

    def after_change(self, row: Credential, context: WriteContext) -> None:
        # Whatever the token server held against it may have been put right.
        row.tokens.update(failures=0, error="")

    def broken_rows(self) -> Iterator[BrokenRow]:
        """Find unknown and duplicate mappings. It runs last, so a manifest can replace a credential with another."""
        agents = base.all_names(Agent)
        claimed: dict[tuple[int, str, str], Credential] = {}
        for row in self.rows().order_by("pk"):
            if row.type in (jump_hosts.CREDENTIAL_TYPE, proxies.CREDENTIAL_TYPE):
                first = claimed.setdefault((row.service_id, row.type, ""), row)
                if problem := _passage_problem(row, first):
                    yield BrokenRow(row, problem)
                continue
            shared = row.service.credentials_by == Service.CredentialsBy.SHARED
            for subject in row.mapped_to or ([""] if shared else []):
                first = claimed.setdefault((row.service_id, row.access, subject), row)
                if problem := _subject_problem(row, first, subject, agents):
                    yield BrokenRow(row, problem)

    def warnings(self) -> Iterator[str]:
        for row in self.rows():
            if secrets.is_stale(row):
                moved = secrets.moved(row)
                yield f"credential {row} is unusable until its secret is given again, because {moved} has moved"
            if notice := expiry_notice(row):
                yield f"credential {row} {notice}"


def _keeps_authentication(row: Credential, service: Service, document: Document) -> bool:
    """Whether the entry changes nothing that an adapter would have to check."""
    fields = ("type", "config", *_HOST_SOURCES)
    same = row.service_id == service.pk and all(getattr(row, name) == document[name] for name in fields)
    return same and not document.keys() & secrets.SECRET_NAMES


def _config_problems(service: Service, document: Document) -> list[Problem]:
    schemas = proxies.credential_schemas(adapter_class(service.adapter))
    if not schemas:
        return [Problem("service", f"takes no credential, as the {service.adapter} adapter has no login")]
    if document["type"] not in schemas:
        return [Problem("type", f"must be one of {', '.join(schemas)} for the {service.adapter} adapter")]
    return [problem.under("config") for problem in Schema(schemas[document["type"]]).problems(document["config"])]


def _expiry(text: str) -> datetime | None:
    """Parse `expires_at`, in UTC unless it says otherwise. Raises `ValueError` or `OverflowError`."""
    if not text:
        return None
    at = datetime.fromisoformat(text)
    return at.replace(tzinfo=at.tzinfo or UTC, microsecond=0).astimezone(UTC)
