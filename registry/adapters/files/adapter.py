"""The files adapter: its checks, and one operation on the service's store."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from reach_base.deadline import Deadline
from reach_base.problems import Problem
from reach_base.schemas import declared_names
from registry.adapters import payloads, placeholders, servers
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import NoLogin, NotSent, install_hint, unusable
from registry.adapters.files import paths, roots, settings
from registry.adapters.files.paths import Steps
from registry.adapters.files.store import FILE, Entry, Store, Visit

AFTER = "after"


class FilesAdapter(Adapter):
    name = "files"
    description = "List, read and write files under one root: local, SFTP, FTP or S3"
    service_schema = settings.SERVICE
    endpoint_schema = settings.ENDPOINT
    credential_schemas = settings.CREDENTIALS

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._store: Store | None = None
        with suppress(ImportError):
            self._store = roots.KINDS[roots.kind_of(config)].store_class()(config, limits)

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return roots.addresses(config)

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        return roots.kind_of(config) == "local"

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
        return cls.touches_host(config)

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("operation") in ("list", "read") else "write"

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        return (
            ["cannot be read, as this writes a file"] if action == "read" and endpoint["operation"] == "write" else []
        )

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        # FTP cannot rename only if a name is free, so of two writes at once, one could replace the other's file.
        return 1 if roots.kind_of(config) == "ftp" else super().default_slots(config, limits)

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return list(roots.service_problems(config))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        operation = endpoint["operation"]
        yield from placeholders.misplaced(endpoint, settings.OPERATIONS, cls.endpoint_schema)
        if "path" not in endpoint and operation != "list":
            yield Problem("path", "is required")
        else:
            yield from paths.template_problems(endpoint)
        own = [name for name in _own_parameters(endpoint) if name != AFTER or name in declared_names(input_schema)]
        used = {"path": placeholders.names_in(endpoint.get("path", "")), "operation": own}
        yield from placeholders.declaration_problems(used, input_schema)
        try:
            "a".encode(endpoint.get("encoding", "utf-8"))
        except (LookupError, ValueError):
            yield Problem("encoding", "is not a known text encoding")

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type != "ssh_key":
            return servers.login_problems(login)
        try:
            problem = resolve_name("registry.adapters.ssh:private_key_problem")(login.secret)
        except ImportError:
            problem = install_hint("files")
        return [Problem("secret", problem)] if problem else []

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterator[Problem]:
        if login.type not in (types := roots.KINDS[roots.kind_of(config)].logins):
            yield Problem(
                "type", f"must be {' or '.join(types)} for this root" if types else "is of no use to a folder"
            )

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        return settings.SECRETS[type_]

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        # A key file in the root may have other line endings than the one that was pasted.
        lines = [line.strip() for line in login.secret.splitlines() if len(line) > 40 and "-----" not in line]
        return [login.secret, *lines]

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return placeholders.problems_of(_request, endpoint, params)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint, store, visit = attempt.endpoint, self._usable_store(), self._visit(attempt.login, attempt.deadline)
        path, after, data = _request(endpoint, attempt.params)
        if endpoint["operation"] == "write":
            store.write(visit, path, data, endpoint.get("overwrite", False))
            return Reply({"path": "/".join(path), "size": len(data)})
        if endpoint["operation"] == "read":
            format_, encoding = endpoint.get("format", "text"), endpoint.get("encoding", "utf-8")
            if not (content := store.read(visit, path)).strip() and format_ == "json":
                raise unusable("The file is empty, so it is not JSON.")
            return Reply(payloads.decoded(content, format_, "The file", encoding), is_content=True)
        most = int(endpoint.get("max_entries", settings.DEFAULT_MAX_ENTRIES))
        entries = store.entries(visit, path, after, most + 1)
        note = f"the folder has more than the {most:,} entries shown" if entries[most:] else None
        return Reply([_shown(entry) for entry in entries[:most]], note)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self._usable_store().check(self._visit(login, deadline))

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _usable_store(self) -> Store:
        if self._store is None:
            raise NotSent(f"This root {install_hint('files')}.", code="adapter_unavailable", transient=False)
        return self._store

    def _visit(self, login: Login | None, deadline: Deadline) -> Visit:
        """The root may have changed its kind since the credential was stored."""
        if login and (problem := next(self.check_login_addresses(self.config, login), None)):
            raise NoLogin(f"The credential is unusable: {problem}.", transient=False)
        return Visit(login, servers.ahead_of(deadline))


def _own_parameters(endpoint: Config) -> list[str]:
    return {"list": [AFTER], "read": [], "write": [endpoint.get("content_from", "content")]}[endpoint["operation"]]


def _request(endpoint: Config, params: Mapping[str, Any]) -> tuple[Steps, str, bytes]:
    """The path, where a listing continues, and what to write. Raises `InvalidInput`."""
    operation = endpoint["operation"]
    placeholders.refuse_unused(params, placeholders.names_in(endpoint.get("path", "")) + _own_parameters(endpoint))
    after = placeholders.text_of(AFTER, params) if operation == "list" and params.get(AFTER) is not None else ""
    data = b""
    if operation == "write":
        [name] = _own_parameters(endpoint)
        if name not in params:
            raise placeholders.unfit(name, "is required")
        data = payloads.encoded(name, params[name], endpoint.get("format", "text"), endpoint.get("encoding", "utf-8"))
    return paths.steps_of(endpoint, params), after, data


def _shown(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.listed_name.encode(errors="backslashreplace").decode(),
        "type": entry.type,
        "size": entry.size if entry.type == FILE else None,
        "modified": entry.modified.isoformat() if entry.modified else None,
    }
