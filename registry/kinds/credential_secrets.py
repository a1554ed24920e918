"""Works out which secrets a credential's entry brings, and which stored ones it keeps."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from audit.keyring import keyring
from reach_base.encryption import DecryptionFailed
from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry import secrets
from registry.kinds.base import Document, Writing
from registry.logins.files import Unreadable, read_secret_file
from registry.models import Credential, Service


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
    """The fields through which one secret can be given."""
    return (name, f"{name}_env", "secret_file") if name == "secret" else (name, f"{name}_env")


def source_problems(document: Document) -> Iterator[Problem]:
    for name in secrets.SECRET_NAMES:
        if len(used := [source for source in sources_of(name) if document.get(source)]) > 1:
            yield Problem(used[0], f"cannot be given together with {used[1]}")
    if document["secret_file"] and not os.path.isabs(document["secret_file"]):
        yield Problem("secret_file", "must be an absolute path")


def entry_secrets(
    row: Credential, service: Service, document: Document, needed: list[str], writing: Writing
) -> EntrySecrets:
    unneeded = (source for name in secrets.SECRET_NAMES if name not in needed for source in sources_of(name))
    raise_if_any(
        Problem(source, "is not used with this type and config") for source in unneeded if document.get(source)
    )
    earlier = None
    if row.pk:
        with suppress(DecryptionFailed):
            earlier = secrets.read_secrets(row)
    stored = earlier if (row.service_id, row.type) == (service.pk, document["type"]) else None
    entry = EntrySecrets(stored or {}, readable=stored is not None)
    for name in needed:
        if name == "secret" and document["secret_file"]:
            unchanged = entry.readable and row.secret_file == document["secret_file"]
            entry.values[name] = _from_file(document["secret_file"], writing, unchanged)
            given, as_before = writing.author.on_host, row.secret_file == document["secret_file"]
        else:
            value = _given(name, row, document, writing, can_keep=name in entry.stored)
            entry.values[name], given = value or entry.stored[name], bool(value)
            as_before = name not in document and value in (earlier or {}).values()
        if not given:
            entry.kept.append(name)
        elif as_before:
            entry.reread.append(name)
    return entry


def store_entry_secrets(row: Credential, entry: EntrySecrets, file_changed: bool, writing: Writing) -> None:
    """A secret is bound to new addresses only when its author gives it, so that nobody can redirect one unseen."""
    to_store = {name: value for name, value in entry.values.items() if not (name == "secret" and row.secret_file)}
    stale, kept = secrets.is_stale(row), entry.kept
    if stale and entry.reread:
        old, new = (", ".join(addresses) for addresses in (row.addresses, secrets.current_addresses(row)))
        # A variable that is merely still set is no decision to send the secret elsewhere.
        if writing.unattended or row.service.name not in writing.named_services:
            kept = [*kept, *entry.reread]
            how = f"run `reach apply` on its entry together with that of service {row.service}"
            writing.notes.append(f"credential {row} was given for {old}; to send the same secret to {new}, {how}")
        else:
            writing.notes.append(f"credential {row} was given for {old}, and the same secret now goes to {new}")
    if stale and kept and len(kept) < len(entry.values):
        raise InvalidInput(*(Problem(name, "must be given again too, as an address has changed") for name in kept))
    rebind = not kept and (stale or not entry.readable)
    if rebind or file_changed or to_store != entry.stored:
        keyring.refresh()
        secrets.store_secrets(row, to_store, secrets.current_addresses(row) if rebind else row.addresses)


def _from_file(path: str, writing: Writing, unchanged: bool) -> str:
    if not (writing.author.on_host or unchanged):
        raise InvalidInput(Problem("secret_file", "reads a file of the host, so only `reach apply` may use it"))
    try:
        return read_secret_file(path)
    except Unreadable as error:
        if writing.author.on_host:
            raise InvalidInput(Problem("secret_file", str(error))) from None
        return ""


def _given(name: str, row: Credential, document: Document, writing: Writing, can_keep: bool) -> str | None:
    """The secret that came with the entry, or None to keep the stored one."""
    source = f"{name}_env"
    variable = document[source]
    if name in document:
        return document[name]
    if variable and writing.author.on_host and (value := os.environ.get(variable, "").strip("\r\n")):
        raise_if_any(problem.under(source) for problem in value_problems(value))
        return value
    if can_keep and variable in ("", getattr(row, source)):
        if variable and writing.author.on_host:
            writing.notes.append(f"{variable} is not set, so credential {row} keeps its stored {name}")
        return None
    if not variable:
        raise InvalidInput(Problem(name, f"is required; in a manifest, name its variable in {source}"))
    if not writing.author.on_host:
        raise InvalidInput(Problem(source, "reads the host's environment, so only `reach apply` may use it"))
    raise InvalidInput(Problem(source, f"the environment variable {variable} is not set"))
