"""Gets a description over the network, by downloading a URL or by asking a running service to describe itself."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

from django.conf import settings

from audit.history.entries import record_change
from reach_base import event_loop, exact_json
from reach_base.addresses import url_problem
from reach_base.deadline import Deadline, Overrun
from reach_base.http.connection import ProxyLogin
from reach_base.http.messages import Origin, Request, TransportError
from reach_base.http.transport import HttpTransport
from reach_base.problems import InvalidInput, Problem, invalid, printable, raise_if_any
from reach_base.schemas import Schema
from reach_base.store.statements import release_connection
from registry.access import ownership
from registry.adapters import adapter_class
from registry.adapters.base import Adapter, Limits
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoAnswer, ServiceFault
from registry.adapters.http.authentication import auth_for
from registry.adapters.http.endpoint import encode_literal
from registry.adapters.http.redirects import send_read
from registry.adapters.jump_hosts import JumpHost, jump_host_of
from registry.importers import formats
from registry.importers.formats import FORMATS, Format, discoverable_adapters, discovery_hint, number_duplicates
from registry.importers.operations import Description, Operation
from registry.importers.sources import Source
from registry.manifests.kinds.base import Document
from registry.models import Credential, Service
from registry.proposals.scope import may_fetch
from registry.roles import Author
from registry.snapshot import CredentialEntry, ServiceEntry, current_snapshot

# Frameworks build a large description on request, which can take them tens of seconds.
FETCH_SECONDS = 60
MAX_EVIDENCE_LENGTH = 300
_STATUS_HINTS = dict.fromkeys(range(300, 400), "; give the URL that it redirects to")
_STATUS_HINTS |= dict.fromkeys((401, 403), "; if it needs a login, download it and import the file")


def fetch(author: Author, url: str, service: str) -> Source:
    """Download a description with no credential. At the service's own address, its CA, proxy and jump host apply."""
    deadline = Deadline.after(FETCH_SECONDS)
    data = _download(author, url, service, deadline)
    return Source(data, _without_query(url), fetched=True, part=partial(_part, author, url, service, deadline))


def _part(author: Author, url: str, service: str, deadline: Deadline, location: str) -> bytes:
    named = urljoin(url, location)
    if url_problem(named) or Origin.of(named) != Origin.of(url):
        raise InvalidInput(Problem(printable(location.partition("?")[0], 300), "is at another origin"))
    return _download(author, named, service, deadline)


def _download(author: Author, url: str, service: str, deadline: Deadline) -> bytes:
    if problem := url_problem(url):
        raise InvalidInput(Problem("url", problem))
    if not may_fetch(author, url):
        cause = "is not at an address that an admin has accepted for a service of yours, or that is paused or disabled"
        raise InvalidInput(Problem("url", f"{cause}; upload the file instead"))
    parts, config = urlsplit(url), _config_at(Origin.of(url), service)
    jump = _jump_host(author, service) if "jump_host" in config else None
    target = encode_literal((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    request = Request("GET", target, {"Accept": "application/json, application/yaml, */*;q=0.8"})
    record_change(author.name, f"import into {printable(service)}", {}, {"fetched": _without_query(url)})
    transport = HttpTransport(
        url,
        reply_bytes=settings.REACH_MAX_FILE_BYTES,
        max_connections=1,
        ca_cert=config.get("ca_cert"),
        proxy=config.get("proxy"),
        proxy_login=_proxy_login(service, config),
        dial=jump.connect_for_http if jump else None,
    )
    try:
        with closing(transport):
            if author.is_admin:
                response = event_loop.run(send_read(transport, request, deadline, auth_for(None)))
            else:  # A redirect could lead to a path that an owner may not fetch.
                response = transport.send(request, deadline, None, read_only=True)
    except (TransportError, ServiceFault) as error:
        raise InvalidInput(Problem(_without_query(url), f"cannot be fetched. {error} {discovery_hint()}")) from None
    if response.status != 200:
        hint = _STATUS_HINTS.get(response.status, f". {discovery_hint()}")
        raise InvalidInput(Problem(_without_query(url), f"answered HTTP {response.status}{hint}"))
    return response.body


def _config_at(origin: Origin, service: str) -> dict[str, str]:
    live = Service.objects.filter(name=service).first()
    address = formats.address_in(live.adapter, live.config) if live else ""
    return live.config if live and not url_problem(address) and Origin.of(address) == origin else {}


def _proxy_login(service: str, config: dict[str, str]) -> ProxyLogin | None:
    entry = current_snapshot().services.get(service) if "proxy" in config else None
    return entry.adapter.limits.proxy_login if entry and entry.adapter.config.get("proxy") == config["proxy"] else None


def _jump_host(author: Author, service: str) -> JumpHost:
    """Return the service's jump host. Only admins may use it, as an address may mean another server from there."""
    entry = current_snapshot().services.get(service)
    if not (author.is_admin and entry and (jump := jump_host_of(entry.adapter))):
        cause = "is behind the service's jump host, which only an admin may fetch through; upload the file instead"
        raise InvalidInput(Problem("url", cause))
    return jump


def _without_query(url: str) -> str:
    return f"{Origin.of(url)}{urlsplit(url).path}"


def discover(author: Author, name: str, present: Document | None, adapter: str, url: str) -> tuple[Format, Description]:
    """Ask a service to describe itself, with its credential. Only an admin may name another `url`, which gets none."""
    adapter = adapter or (present["adapter"] if present else "")
    if adapter not in discoverable_adapters():
        cause = f"the {printable(adapter)} adapter cannot ask a service" if adapter else f"there is no service {name}"
        adapters = ", ".join(discoverable_adapters())
        raise invalid(f"{cause}; give a file or URL, or first register the service with one of the adapters {adapters}")
    formats.require_adapter(adapter, present)
    found, snapshot = FORMATS[adapter], current_snapshot()
    live = snapshot.services.get(name)
    address = formats.address_in(adapter, live.adapter.config) if live else ""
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
        with formats.problems_under(name):
            return found, _discover_masked(found, published, credential)
    with closing(_unregistered(author, found, present, url)) as unregistered:
        record({"asked": url, "as": None})
        with formats.problems_under(name):
            try:
                return found, number_duplicates(_request_description(found, unregistered, None))
            except AdapterError as error:
                hint = " Register it with its credential first." if isinstance(error, AuthenticationRefused) else ""
                raise _failure(error.message + hint, error.body) from None


def _unregistered(author: Author, found: Format, present: Document | None, url: str) -> Adapter:
    """Build an adapter for an address that no stored service has."""
    if not url:
        raise InvalidInput(Problem("base_url", "is required to ask a new service (--base-url)"))
    kind = adapter_class(found.adapter)
    config = (present["config"] if present else {}) | {found.address_field: url}
    raise_if_any(Schema(kind.service_schema).problems(config) or kind.check_service(config))
    # On the host, a SQLite file may be read, as nothing is run.
    if kind.runs_program(config) or (kind.touches_host(config) and not (author.on_host and found.adapter == "sql")):
        raise InvalidInput(Problem("service", "uses the host, so only `reach apply` may change its address"))
    return kind(config, Limits(settings.REACH_MAX_REPLY_BYTES))


def _credential(service: ServiceEntry) -> CredentialEntry | None:
    """Choose the least powerful shared credential. One that is mapped to someone is used for their calls alone."""
    shared = service.credentials if service.credentials_by == Service.CredentialsBy.SHARED else []
    credential = min(shared, key=lambda each: each.access != Credential.Access.READ, default=None)
    if credential and credential.problem:
        raise InvalidInput(Problem("service", f"cannot be asked, as {credential.problem}"))
    return credential


def _discover_masked(found: Format, service: ServiceEntry, credential: CredentialEntry | None) -> Description:
    """Ask a registered service, and mask its secrets in whatever it answers."""

    def masked(value: Any) -> Any:
        return service.scrub(service.scrub_recent(value, credential))

    try:
        described = _request_description(found, service.adapter, credential)
    except AdapterError as error:
        raise _failure(*masked([error.message, error.body])) from None
    except InvalidInput as error:
        raise InvalidInput(*(Problem(*masked([one.field, one.message])) for one in error.problems)) from None

    def fields(part: Any, *left: str) -> dict[str, Any]:
        return {name: masked(value) for name, value in vars(part).items() if name not in left}

    operations = [Operation(**fields(operation)) for operation in described.operations]
    return number_duplicates(replace(described, **fields(described, "operations"), operations=operations))


def _request_description(
    found: Format, adapter: Adapter, credential: CredentialEntry | None, renew: bool = True
) -> Description:
    """Make the request, and once more with a new token if the service refuses the old one."""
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
    return _request_description(found, adapter, credential, renew=False)


def _failure(message: str, body: Any) -> InvalidInput:
    evidence = exact_json.as_text(body)
    said = f" It said: {printable(evidence, MAX_EVIDENCE_LENGTH)}" if body else ""
    return invalid(f"did not describe itself. {printable(message, 1000)}{said}")
