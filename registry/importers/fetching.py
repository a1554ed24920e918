"""Gets a description's bytes from a URL."""

from contextlib import closing
from functools import partial
from urllib.parse import urljoin, urlsplit

from django.conf import settings

from audit.history.entries import record_change
from reach_base import event_loop
from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.errors import TransportError
from reach_base.http.messages import Origin, Request
from reach_base.http.transport import HttpTransport
from reach_base.problems import InvalidInput, Problem, printable
from registry.access.author import Author
from registry.adapters.errors import ServiceFault
from registry.adapters.http.endpoint import encode_literal
from registry.adapters.http.logins import present
from registry.adapters.http.redirects import send_read
from registry.adapters.jump_hosts import JumpHost
from registry.importers.formats import asking_hint
from registry.importers.services import address_in
from registry.importers.sources import Source
from registry.models import Service
from registry.proposals.scope import may_fetch
from registry.snapshot import current_snapshot

# Frameworks build a large description on request, which can take them tens of seconds.
FETCH_SECONDS = 60


def fetch(author: Author, url: str, service: str) -> Source:
    """No credential is sent. At the service's own address, its private CA, proxy and jump host apply."""
    deadline = Deadline.after(FETCH_SECONDS)
    data = _download(author, url, service, deadline)
    return Source(data, _name(url), fetched=True, part=partial(_part, author, url, service, deadline))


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
    record_change(author.name, f"import into {printable(service)}", {}, {"fetched": _name(url)})
    transport = HttpTransport(
        url,
        reply_bytes=settings.REACH_MAX_FILE_BYTES,
        max_connections=1,
        ca_cert=config.get("ca_cert"),
        proxy=config.get("proxy"),
        dial=jump.connect_for_http if jump else None,
    )
    try:
        with closing(transport):
            if author.is_admin:
                response = event_loop.run(send_read(transport, request, deadline, present(None)))
            else:  # A redirect could lead to a path that an owner may not fetch.
                response = transport.send(request, deadline, None, read_only=True)
    except (TransportError, ServiceFault) as error:
        raise InvalidInput(Problem(_name(url), f"cannot be fetched. {error} {asking_hint()}")) from None
    if response.status != 200:
        raise InvalidInput(Problem(_name(url), f"answered HTTP {response.status}{_hint(response.status)}"))
    return response.body


def _config_at(origin: Origin, service: str) -> dict[str, str]:
    live = Service.objects.filter(name=service).first()
    address = address_in(live.adapter, live.config) if live else ""
    return live.config if live and not url_problem(address) and Origin.of(address) == origin else {}


def _jump_host(author: Author, service: str) -> JumpHost:
    """From here, the same address may be quite another server."""
    entry = current_snapshot().services.get(service)
    if not (author.is_admin and entry and entry.adapter.jump):
        cause = "is behind the service's jump host, which only an admin may fetch through; upload the file instead"
        raise InvalidInput(Problem("url", cause))
    return entry.adapter.jump


def _name(url: str) -> str:
    return f"{Origin.of(url)}{urlsplit(url).path}"


def _hint(status: int) -> str:
    if status in (401, 403):
        return "; if it needs a login, download it and import the file"
    if 300 <= status < 400:
        return "; give the URL that it redirects to"
    return f". {asking_hint()}"
