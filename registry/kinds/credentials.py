import os
from collections.abc import Iterator

from django.db.models import QuerySet

from audit.keyring import keyring
from reach_base.encryption import DecryptionFailed
from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema, object_schema
from registry import secrets
from registry.adapters import adapter_class
from registry.adapters.base import Login
from registry.kinds.base import DESCRIPTION, NAME, Document, Kind, Misfit, Writing, named
from registry.kinds.grants import SUBJECT, SUBJECT_FORMS
from registry.kinds.mappings import mapping_misfits
from registry.models import Credential, Service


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
            "secret_env": {"type": "string", "pattern": "^([A-Za-z_][A-Za-z0-9_]{0,199})?$", "default": ""},
            "secret": {"type": "string", "minLength": 1, "maxLength": 65536, "writeOnly": True},
        },
        *("name", "service", "type"),
    )
    columns = ("name", "description", "type", "access", "mapped_to", "config", "secret_env")
    unsupported = ("secret_file",)

    def rows(self) -> QuerySet[Credential]:
        return Credential.objects.select_related("service")

    def check(self, document: Document) -> Iterator[Problem]:
        if "secret" in document and document["secret_env"]:
            yield Problem("secret", "cannot be given together with secret_env")
        for index, subject in enumerate(document["mapped_to"]):
            if not SUBJECT.fullmatch(subject):
                yield Problem(f"mapped_to[{index}]", SUBJECT_FORMS)

    def related_values(self, row: Credential) -> Document:
        return {"service": row.service.name}

    def state(self, row: Credential) -> Document:
        return self.document(row) | {"secret_set_at": row.secret_set_at and row.secret_set_at.isoformat()}

    def save(self, row: Credential, document: Document, writing: Writing) -> None:
        service = named(Service, document["service"], "service")
        raise_if_any(_config_problems(service, document))
        stored = _stored_secret(row) if (row.service_id, row.type) == (service.pk, document["type"]) else None
        given = _given_secret(row, document, writing, can_keep=stored is not None)
        login = Login(document["type"], document["config"], given or stored or "")
        raise_if_any(adapter_class(service.adapter).check_login(login))
        row.service = service
        super().save(row, document, writing)
        if given and (given != stored or secrets.is_stale(row)):
            keyring.refresh()
            secrets.store_secret(row, given)

    def misfits(self) -> Iterator[Misfit]:
        """Checked last, so that one manifest can replace a credential with another."""
        return mapping_misfits(self.rows().order_by("pk"))

    def warnings(self) -> Iterator[str]:
        for row in filter(secrets.is_stale, self.rows()):
            yield f"credential {row} is unusable until its secret is given again, because {row.service} has moved"


def _config_problems(service: Service, document: Document) -> list[Problem]:
    schemas = adapter_class(service.adapter).credential_schemas
    if document["type"] not in schemas:
        return [Problem("type", f"must be one of {', '.join(schemas)} for the {service.adapter} adapter")]
    return [problem.under("config") for problem in Schema(schemas[document["type"]]).problems(document["config"])]


def _stored_secret(row: Credential) -> str | None:
    try:
        return secrets.read_secret(row)
    except DecryptionFailed:
        return None


def _given_secret(row: Credential, document: Document, writing: Writing, can_keep: bool) -> str | None:
    """The secret that came with the entry, or None to keep the stored one."""
    variable = document["secret_env"]
    if "secret" in document:
        return document["secret"]
    if variable and writing.author.on_host and (value := os.environ.get(variable, "").strip("\r\n")):
        raise_if_any(problem.under("secret_env") for problem in value_problems(value))
        return value
    if can_keep and variable in ("", row.secret_env):
        if variable and writing.author.on_host:
            writing.notes.append(f"{variable} is not set, so credential {row} keeps its stored secret")
        return None
    if not variable:
        raise InvalidInput(Problem("secret", "is required; in a manifest, name its variable in secret_env"))
    if not writing.author.on_host:
        raise InvalidInput(Problem("secret_env", "reads the host's environment, so only `reach apply` may use it"))
    raise InvalidInput(Problem("secret_env", f"the environment variable {variable} is not set"))
