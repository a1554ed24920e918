"""Gets a description by asking a running service."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings

from audit.history.entries import record_change
from reach_base import exact_json
from reach_base.deadline import Deadline, Overrun
from reach_base.problems import InvalidInput, Problem, invalid, printable, raise_if_any
from reach_base.schemas import Schema
from reach_base.store.statements import release_connection
from registry.access import ownership
from registry.access.author import Author
from registry.adapters import adapter_class
from registry.adapters.base import Adapter, Limits
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoAnswer
from registry.importers.fetching import FETCH_SECONDS
from registry.importers.formats import Format, askable_adapters, formats
from registry.importers.operations import Description, Operation
from registry.importers.reading import about, numbered
from registry.importers.services import address_in, require_adapter
from registry.manifests.kinds.base import Document
from registry.models import Credential, Service
from registry.snapshot import CredentialEntry, ServiceEntry, current_snapshot

MAX_EVIDENCE_LENGTH = 300


def ask(author: Author, name: str, present: Document | None, adapter: str, url: str) -> tuple[Format, Description]:
    """A published service is asked with its credential. Another `url` gets none, and only an admin may name one."""
    adapter = adapter or (present["adapter"] if present else "")
    if adapter not in askable_adapters():
        cause = f"the {printable(adapter)} adapter cannot ask a service" if adapter else f"there is no service {name}"
        raise invalid(f"{cause}; give a file or URL, or one of {', '.join(askable_adapters())}")
    require_adapter(adapter, present)
    found, snapshot = formats()[adapter], current_snapshot()
    live = snapshot.services.get(name)
    address = address_in(adapter, live.adapter.config) if live else ""
    published = live if url.rstrip("/") in ("", address.rstrip("/")) else None
    if not author.is_admin:
        assert author.person
        theirs = ownership.owned_services(author.person).filter(name=name, enabled=True).exists()
        if not (published and theirs) or ("service", name) in snapshot.pauses:
            cause = "can be asked only once an admin has accepted its address, and not while paused or disabled"
            raise InvalidInput(Problem("service", cause))
    record = partial(record_change, author.name, f"import into {name}", {})
    if published:
        credential = _credential(published)
        record({"asked": address or name, "as": credential.name if credential else None})
        with about(name):
            return found, _masked_answer(found, published, credential)
    with closing(_unregistered(found, present, url)) as unregistered:
        record({"asked": url, "as": None})
        with about(name):
            try:
                return found, numbered(_discover(found, unregistered, None))
            except AdapterError as error:
                hint = " Register it with its credential first." if isinstance(error, AuthenticationRefused) else ""
                raise _failure(error.message + hint, error.body) from None


def _unregistered(found: Format, present: Document | None, url: str) -> Adapter:
    if not url:
        raise InvalidInput(Problem("base_url", "is required to ask a new service (--base-url)"))
    kind = adapter_class(found.adapter)
    config = (present["config"] if present else {}) | {found.address_field: url}
    raise_if_any(Schema(kind.service_schema).problems(config) or kind.check_service(config))
    if kind.touches_host(config):
        raise InvalidInput(Problem("service", "uses the host, so only `reach apply` may change its address"))
    return kind(config, Limits(settings.REACH_MAX_REPLY_BYTES))


def _credential(service: ServiceEntry) -> CredentialEntry | None:
    """The weakest shared one. A credential that is mapped to someone is used for their calls alone."""
    shared = service.credentials if service.credentials_by == Service.CredentialsBy.SHARED else []
    credential = min(shared, key=lambda each: each.access != Credential.Access.READ, default=None)
    if credential and credential.problem:
        raise InvalidInput(Problem("service", f"cannot be asked, as {credential.problem}"))
    return credential


def _masked_answer(found: Format, service: ServiceEntry, credential: CredentialEntry | None) -> Description:
    def masked(value: Any) -> Any:
        return service.scrub(service.scrub_recent(value, credential))

    try:
        described = _discover(found, service.adapter, credential)
    except AdapterError as error:
        raise _failure(*masked([error.message, error.body])) from None
    except InvalidInput as error:
        raise InvalidInput(*(Problem(*masked([one.field, one.message])) for one in error.problems)) from None

    def fields(part: Any, *left: str) -> dict[str, Any]:
        return {name: masked(value) for name, value in vars(part).items() if name not in left}

    operations = [Operation(**fields(operation)) for operation in described.operations]
    return numbered(replace(described, **fields(described, "operations"), operations=operations))


def _discover(found: Format, adapter: Adapter, credential: CredentialEntry | None, renew: bool = True) -> Description:
    deadline, source = Deadline.after(FETCH_SECONDS), credential.source if credential else None
    prepared = source.obtain(deadline) if source else None
    release_connection()
    try:
        return deadline.run(partial(found.discover, adapter, prepared.login if prepared else None, deadline))
    except Overrun:
        raise NoAnswer("No answer came in time.") from None
    except AuthenticationRefused:
        if not (renew and source and prepared and prepared.token):
            raise
        source.discard(prepared)
    return _discover(found, adapter, credential, renew=False)


def _failure(message: str, body: Any) -> InvalidInput:
    evidence = exact_json.as_text(body)
    said = f" It said: {printable(evidence, MAX_EVIDENCE_LENGTH)}" if body else ""
    return invalid(f"did not describe itself. {printable(message, 1000)}{said}")
