"""The first step of an import: shows what each operation would become, and in which service. It changes nothing."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.exact_json import digest, same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema
from registry.importers.candidates import Candidate, Planner, WorkingEntries
from registry.importers.discovery import discover, fetch
from registry.importers.formats import FORMATS, address_in, discoverable_adapters, read_description
from registry.importers.operations import Description, Operation
from registry.importers.sources import Source
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, Document
from registry.roles import Author

SERVICES = KINDS["services"]


@dataclass(frozen=True)
class Preview:
    service: str
    format: str
    title: str
    # What the service will have: the one given, else its present one, else the suggestion.
    base_url: str
    present_base_url: str
    suggested_base_url: str
    # The `type` and `config` of the credential that the description asks for.
    credential: Document | None
    candidates: list[Candidate]
    adapter: str
    # The fields of the service's config that importing would set or change, apart from its address.
    config: Document
    # A digest of the service's config as it was. Empty for a new service.
    present_config: str

    @property
    def importable(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.entry]


Tracker = Callable[[list[Operation]], Iterable[Operation]]


def preview(
    author: Author,
    source: Source | str | None,
    service: str,
    *,
    base_url: str = "",
    adapter: str = "",
    track: Tracker = iter,
) -> Preview:
    """Read a description and work out what importing it would do. Raises `InvalidInput` if it cannot be read.

    `source` is a file's content or a URL. The service is asked if there is none, if the URL is the service's own,
    or if an `adapter` is named. `track` may wrap the operations to show progress.
    """
    working = WorkingEntries(author)
    existing = existing_service(working, service)
    present = base_url_of(existing)
    if isinstance(source, str) and _is_a_service(source, existing, adapter):
        base_url = source
        source = None
    if source is None:
        form, description = discover(author, service, existing, adapter, base_url)
        suggested = ""
    else:
        source = fetch(author, source, service) if isinstance(source, str) else source
        form, description = read_description(source, existing)
        suggested = suggested_base_url(description, source, form.adapter)
    address = completed_base_url(base_url, description) if base_url else present or suggested
    planner = Planner(working, service, form, description, address.rstrip("/"))
    candidates = [*map(planner.candidate, track(description.operations)), *planner.gone()]
    config = existing["config"] if existing else {}
    return Preview(
        service=service,
        format=description.format,
        title=description.title,
        base_url=address,
        present_base_url=present,
        suggested_base_url=suggested,
        credential=description.credential,
        candidates=candidates,
        adapter=form.adapter,
        config={name: value for name, value in description.config.items() if not same(value, config.get(name))},
        present_config=config_digest(existing),
    )


def _is_a_service(url: str, existing: Document | None, adapter: str) -> bool:
    if re.search(r"(?i)\?|\.(json|wsdl|xml|pb)$", url):
        return False
    if existing and url.rstrip("/") == base_url_of(existing).rstrip("/"):
        adapter = existing["adapter"]
    return adapter in discoverable_adapters()


def existing_service(working: WorkingEntries, name: str) -> Document | None:
    raise_if_any(problem.under("service") for problem in Schema(NAME).problems(name))
    service = working.entries(SERVICES, [name]).get(name)
    if working.is_foreign(SERVICES, name, service):
        raise InvalidInput(Problem("service", f"the name '{name}' belongs to another team"))
    return service


def base_url_of(service: Document | None) -> str:
    return address_in(service["adapter"], service["config"]) if service else ""


def config_digest(service: Document | None) -> str:
    return digest(service["config"]).hex() if service else ""


def suggested_base_url(description: Description, source: Source, adapter: str) -> str:
    """Return the description's own address, or "" unless that is complete and may be used."""
    try:
        url = urljoin(source.name if source.fetched else "https:", description.base_url or "/")
    except ValueError:
        return ""
    if url_problem(url) or set(url) & set("{?#"):
        return ""
    # Only HTTP adds paths to it. The others post to the address as it stands, so it cannot be guessed.
    return url.rstrip("/") if FORMATS[adapter].has_paths else url if description.base_url else ""


def completed_base_url(given: str, description: Description) -> str:
    """Check the given address. If it has no path and the description names only one, such as /api/v2, join the two."""
    if problem := url_problem(given):
        raise InvalidInput(Problem("base_url", problem))
    only_a_path = description.base_url.startswith("/") and not description.base_url.startswith("//")
    return given.rstrip("/") + description.base_url if only_a_path and not urlsplit(given).path.strip("/") else given
