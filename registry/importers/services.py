"""The service that an import goes into, and its address."""

from urllib.parse import urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.exact_json import digest, same
from reach_base.problems import InvalidInput, Problem, invalid, raise_if_any
from reach_base.schemas import Schema
from registry.adapters import adapter_class
from registry.adapters.base import Config
from registry.importers.formats import formats
from registry.importers.holdings import Holdings
from registry.importers.operations import Description
from registry.importers.sources import Source
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, Document

SERVICES = KINDS["services"]


def existing_service(holdings: Holdings, name: str) -> Document | None:
    raise_if_any(problem.under("service") for problem in Schema(NAME).problems(name))
    service = holdings.entries(SERVICES, [name]).get(name)
    if holdings.is_foreign(SERVICES, name, service):
        raise InvalidInput(Problem("service", f"the name '{name}' belongs to another team"))
    return service


def require_adapter(adapter: str, service: Document | None) -> None:
    if service and service["adapter"] != adapter:
        cause = f"{service['name']} uses the {service['adapter']} adapter, and this needs {adapter}"
        raise InvalidInput(Problem("service", cause))
    if cause := adapter_class(adapter).unavailable:
        raise invalid(cause)


def address_in(adapter: str, config: Config) -> str:
    """Empty for a service without a URL, such as a program on the host."""
    return config.get(formats()[adapter].address_field, "") if adapter in formats() else ""


def base_url_of(service: Document | None) -> str:
    return address_in(service["adapter"], service["config"]) if service else ""


def config_digest(service: Document | None) -> str:
    return digest(service["config"]).hex() if service else ""


def suggested_base_url(description: Description, source: Source, adapter: str) -> str:
    """Empty unless it is a whole address that may be used."""
    try:
        url = urljoin(source.name if source.fetched else "https:", description.base_url or "/")
    except ValueError:
        return ""
    if url_problem(url) or set(url) & set("{?#"):
        return ""
    # Only HTTP adds paths to it. The others post to the address as it stands, so it cannot be guessed.
    return url.rstrip("/") if formats()[adapter].has_paths else url if description.base_url else ""


def completed_base_url(given: str, description: Description) -> str:
    """A description that names only a path, such as /api/v2, is completed by an address without one."""
    if problem := url_problem(given):
        raise InvalidInput(Problem("base_url", problem))
    only_a_path = description.base_url.startswith("/") and not description.base_url.startswith("//")
    return given.rstrip("/") + description.base_url if only_a_path and not urlsplit(given).path.strip("/") else given


def service_entry(present: Document | None, wanted: Document, base_url: str) -> Document | None:
    """What to write so that the service exists at this address with the wanted config, if anything."""
    address = {formats()[wanted["adapter"]].address_field: base_url}
    if present:
        moved = base_url.rstrip("/") != base_url_of(present).rstrip("/")
        config = present["config"] | wanted["config"] | (address if moved else {})
        return None if same(config, present["config"]) else present | {"config": config}
    if not base_url:
        raise InvalidInput(
            Problem("base_url", "is required, as the description gives no whole address that can be taken (--base-url)")
        )
    return wanted | {"config": address | wanted["config"]}
