"""The service that an import goes into, and its address."""

from urllib.parse import urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema
from registry.importers.holdings import Holdings
from registry.importers.operations import Description
from registry.importers.sources import Source
from registry.kinds import KINDS
from registry.kinds.base import NAME, Document

SERVICES = KINDS["services"]


def existing_service(holdings: Holdings, name: str) -> Document | None:
    raise_if_any(problem.under("service") for problem in Schema(NAME).problems(name))
    service = holdings.entries(SERVICES, [name]).get(name)
    if holdings.is_foreign(SERVICES, name, service):
        raise InvalidInput(Problem("service", f"the name '{name}' belongs to another team"))
    if service and service["adapter"] != "http":
        raise InvalidInput(Problem("service", f"{name} uses the {service['adapter']} adapter, and this needs http"))
    return service


def base_url_of(service: Document | None) -> str:
    return service["config"]["base_url"] if service else ""


def suggested_base_url(description: Description, source: Source) -> str:
    """Empty unless it is a whole address that may be used."""
    try:
        url = urljoin(source.name if source.fetched else "https:", description.base_url or "/").rstrip("/")
    except ValueError:
        return ""
    return "" if url_problem(url) or set(url) & set("{?#") else url


def completed_base_url(given: str, description: Description) -> str:
    """A description that names only a path, such as /api/v2, is completed by an address without one."""
    if problem := url_problem(given):
        raise InvalidInput(Problem("base_url", problem))
    only_a_path = description.base_url.startswith("/") and not description.base_url.startswith("//")
    return given.rstrip("/") + description.base_url if only_a_path and not urlsplit(given).path.strip("/") else given


def service_entry(present: Document | None, name: str, base_url: str, title: str, team: str) -> Document | None:
    """What to write so that the service exists at this address, if anything."""
    if present:
        if base_url.rstrip("/") == base_url_of(present).rstrip("/"):
            return None
        return present | {"config": present["config"] | {"base_url": base_url}}
    if not base_url:
        raise InvalidInput(
            Problem("base_url", "is required, as the description does not give a whole address (--base-url)")
        )
    return {"name": name, "description": title[:300], "adapter": "http", "config": {"base_url": base_url}, "team": team}
