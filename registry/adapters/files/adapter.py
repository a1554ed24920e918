"""The files adapter: lists, reads or writes one path in the service's store."""

from contextlib import suppress
from typing import Any

from reach_base.deadline import Deadline
from registry.adapters import payloads, servers
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import NoLogin, NotSent, install_hint, unusable
from registry.adapters.files import paths, settings
from registry.adapters.files.store import FILE, Access, Entry, Store


class FilesAdapter(settings.FilesSettings, Adapter):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._store: Store | None = None
        with suppress(ImportError):
            self._store = settings.KINDS[paths.kind_of(config)].store_class()(config, limits)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint, store, access = attempt.endpoint, self._usable_store(), self._access(attempt.login, attempt.deadline)
        path, after, data = paths.request_of(endpoint, attempt.params)
        if endpoint["operation"] == "write":
            content = next(iter(attempt.streamed.values()), data)
            store.write(access, path, content, endpoint.get("overwrite", False))
            return Reply({"path": "/".join(path), "size": len(content)})
        if endpoint["operation"] == "read":
            format_, encoding = endpoint.get("format", "text"), endpoint.get("encoding", "utf-8")
            if format_ == "binary" and attempt.open_writer:
                return Reply(dict(store.download(access, path, attempt.open_writer)), is_content=True)
            if not (data := store.read(access, path)).strip() and format_ == "json":
                raise unusable("The file is empty, so it is not JSON.")
            return Reply(payloads.decoded(data, format_, "The file", encoding), is_content=True)
        most = int(endpoint.get("max_entries", settings.DEFAULT_MAX_ENTRIES))
        entries = store.entries(access, path, after, most + 1)
        note = f"the folder has more than the {most:,} entries shown" if entries[most:] else None
        return Reply([_shown(entry) for entry in entries[:most]], note)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self._usable_store().check(self._access(login, deadline))

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _usable_store(self) -> Store:
        if self._store is None:
            raise NotSent(f"This root {install_hint('files')}.", code="adapter_unavailable", transient=False)
        return self._store

    def _access(self, login: Login | None, deadline: Deadline) -> Access:
        """Check the credential again, since the root may have changed its kind after it was stored."""
        if login and (problem := next(self.check_login_addresses(self.config, login), None)):
            raise NoLogin(f"The credential is unusable: {problem}.", transient=False)
        return Access(login, servers.with_margin(deadline))


def _shown(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.listed_name.encode(errors="backslashreplace").decode(),
        "type": entry.type,
        "size": entry.size if entry.type == FILE else None,
        "modified": entry.modified.isoformat() if entry.modified else None,
    }
