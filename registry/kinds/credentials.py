from collections.abc import Iterator
from datetime import UTC, datetime

from django.db.models import QuerySet

from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema, object_schema
from reach_base.timestamps import timestamp
from registry import ownership, secrets
from registry.adapters import adapter_class
from registry.adapters.base import Login
from registry.kinds.adapters import HOST_ONLY, installed_adapter
from registry.kinds.base import DESCRIPTION, NAME, Document, Kind, Misfit, Writing, named
from registry.kinds.credential_secrets import entry_secrets, source_problems, store_entry_secrets
from registry.kinds.grants import SUBJECT, SUBJECT_FORMS
from registry.kinds.mappings import mapping_misfits
from registry.kinds.secret_variables import VARIABLE
from registry.logins.expiry import expiry_notice
from registry.models import Credential, Person, Service

_SECRET = {"type": "string", "minLength": 1, "maxLength": 65536, "writeOnly": True}


class CredentialKind(Kind[Credential]):
    section = "credentials"
    label = "credential"
    model = Credential
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
            "service": NAME,
            "type": {"type": "string"},
            "access": {"enum": Credential.Access.values, "default": "write"},
            "mapped_to": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "default": []},
            "config": {"type": "object", "default": {}},
            "secret_env": VARIABLE,
            "secret_file": {"type": "string", "maxLength": 4096, "default": ""},
            "secret": _SECRET,
            "refresh_token_env": VARIABLE,
            "refresh_token": _SECRET,
            "private_key_env": VARIABLE,
            "private_key": _SECRET,
            "expires_at": {"type": "string", "maxLength": 40, "default": ""},
        },
        *("name", "service", "type"),
    )
    columns = (
        *("name", "description", "type", "access", "mapped_to", "config"),
        *("secret_env", "secret_file", "refresh_token_env", "private_key_env"),
    )
    open_to_owners = True
    owner_fields = frozenset({"description"})
    admin_fields = frozenset({"mapped_to", "secret_env", "secret_file", "refresh_token_env", "private_key_env"})
    depends_on_capabilities = False

    def rows(self) -> QuerySet[Credential]:
        return Credential.objects.select_related("service")

    def owned_by(self, person: Person) -> QuerySet[Credential]:
        return Credential.objects.filter(service__in=ownership.owned_services(person))

    def services_in(self, document: Document) -> list[str]:
        return [document["service"]]

    def check(self, document: Document) -> Iterator[Problem]:
        yield from source_problems(document)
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

    def is_in_place(self, row: Credential, document: Document, writing: Writing) -> bool:
        adapter = adapter_class(row.service.adapter)
        public = {name: value for name, value in document.items() if name not in secrets.SECRET_NAMES}
        if adapter.unavailable or secrets.is_stale(row) or not same(self.with_defaults(self.document(row)), public):
            return False
        try:
            entry = entry_secrets(row, row.service, document, adapter.secret_names(row.type, row.config), writing)
        except InvalidInput:
            return False
        return entry.readable and entry.values == entry.stored and not row.secret_file

    def save(self, row: Credential, document: Document, writing: Writing) -> None:
        service = named(Service, document["service"], "service")
        if (cause := adapter_class(service.adapter).unavailable) and _keeps_its_login(row, service, document):
            writing.notes.append(f"credential {row} keeps its stored secrets, as {cause}")
            row.expires_at = _expiry(document["expires_at"])
            super().save(row, document, writing)
            return
        adapter = installed_adapter(service, "service")
        raise_if_any(_config_problems(service, document))
        unchanged = (row.service_id, row.type, row.config) == (service.pk, document["type"], document["config"])
        touches_host = adapter.login_touches_host(service.config, document["config"])
        if touches_host and not (unchanged or writing.author.on_host):
            raise InvalidInput(Problem("config", HOST_ONLY))
        needed = adapter.secret_names(document["type"], document["config"])
        entry = entry_secrets(row, service, document, needed, writing)
        login = Login(document["type"], document["config"], **entry.values)
        problems = [*adapter.check_login(login), *adapter.check_login_addresses(service.config, login)]
        # A followed file that is away for now must not keep an admin from editing the rest.
        raise_if_any(problem for problem in problems if entry.values.get(problem.field) != "")
        file_changed = row.secret_file != document["secret_file"]
        row.service, row.expires_at = service, _expiry(document["expires_at"])
        super().save(row, document, writing)
        store_entry_secrets(row, entry, file_changed, writing)

    def after_change(self, row: Credential, writing: Writing) -> None:
        # Whatever the token server held against it may have been put right.
        row.tokens.update(failures=0, error="")

    def misfits(self) -> Iterator[Misfit]:
        """Checked last, so that one manifest can replace a credential with another."""
        return mapping_misfits(self.rows().order_by("pk"))

    def warnings(self) -> Iterator[str]:
        for row in self.rows():
            if secrets.is_stale(row):
                moved = secrets.moved(row)
                yield f"credential {row} is unusable until its secret is given again, because {moved} has moved"
            if notice := expiry_notice(row):
                yield f"credential {row} {notice}"


def _keeps_its_login(row: Credential, service: Service, document: Document) -> bool:
    """Whether the entry changes nothing that an adapter would have to check."""
    fields = ("type", "config", "secret_file", *(f"{name}_env" for name in secrets.SECRET_NAMES))
    same = row.service_id == service.pk and all(getattr(row, name) == document[name] for name in fields)
    return same and not document.keys() & secrets.SECRET_NAMES


def _config_problems(service: Service, document: Document) -> list[Problem]:
    schemas = adapter_class(service.adapter).credential_schemas
    if not schemas:
        return [Problem("service", f"takes no credential, as the {service.adapter} adapter has no login")]
    if document["type"] not in schemas:
        return [Problem("type", f"must be one of {', '.join(schemas)} for the {service.adapter} adapter")]
    return [problem.under("config") for problem in Schema(schemas[document["type"]]).problems(document["config"])]


def _expiry(text: str) -> datetime | None:
    """Raises `ValueError` or `OverflowError`."""
    if not text:
        return None
    at = datetime.fromisoformat(text)
    return at.replace(tzinfo=at.tzinfo or UTC, microsecond=0).astimezone(UTC)
