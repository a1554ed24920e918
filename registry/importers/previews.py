"""The first step of an import: what each operation would become. It changes nothing."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reach_base.exact_json import same
from registry.access.author import Author
from registry.importers.asking import ask
from registry.importers.candidates import Candidate, Planner
from registry.importers.fetching import fetch
from registry.importers.formats import askable_adapters
from registry.importers.holdings import Holdings
from registry.importers.operations import Operation
from registry.importers.reading import read_description
from registry.importers.services import (
    base_url_of,
    completed_base_url,
    config_digest,
    existing_service,
    suggested_base_url,
)
from registry.importers.sources import Source
from registry.manifests.kinds.base import Document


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
    login: Document | None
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
    """`source` is a file's content or a URL. Without one the service is asked, as it is when the URL is its own
    or an `adapter` is named. `track` may wrap the operations to show progress.

    Raises `InvalidInput` if the description cannot be read at all.
    """
    holdings = Holdings(author)
    existing = existing_service(holdings, service)
    present = base_url_of(existing)
    if isinstance(source, str) and _is_a_service(source, existing, adapter):
        base_url = source
        source = None
    if source is None:
        form, description = ask(author, service, existing, adapter, base_url)
        suggested = ""
    else:
        source = fetch(author, source, service) if isinstance(source, str) else source
        form, description = read_description(source, existing)
        suggested = suggested_base_url(description, source, form.adapter)
    address = completed_base_url(base_url, description) if base_url else present or suggested
    planner = Planner(holdings, service, form, description, address.rstrip("/"))
    candidates = [*map(planner.candidate, track(description.operations)), *planner.gone()]
    config = existing["config"] if existing else {}
    return Preview(
        service=service,
        format=description.format,
        title=description.title,
        base_url=address,
        present_base_url=present,
        suggested_base_url=suggested,
        login=description.login,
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
    return adapter in askable_adapters()
