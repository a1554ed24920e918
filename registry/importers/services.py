"""The service that an import goes into, and its address."""

from urllib.parse import urljoin, urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema
from registry.author import Author
from registry.importers.operations import Description
from registry.importers.sources import Source
from registry.kinds import KINDS
from registry.kinds.base import NAME, Document
from registry.models import Service

SERVICES = KINDS["services"]


def existing_service(author: Author, name: str) -> Service | None:
    raise_if_any(problem.under("service") for problem in Schema(NAME).problems(name))
    service = SERVICES.rows().filter(name=name).first()
    if service and author.person and not author.is_admin and service not in SERVICES.owned_by(author.person):
        raise InvalidInput(Problem("service", f"the name '{name}' belongs to another team"))
    if service and service.adapter != "http":
        raise InvalidInput(Problem("service", f"{name} uses the {service.adapter} adapter, and this needs http"))
    return service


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


def service_entry(row: Service | None, name: str, base_url: str, title: str, team: str) -> Document | None:
    """What to write so that the service exists at this address, if anything."""
    if row:
        if base_url.rstrip("/") == row.config["base_url"].rstrip("/"):
            return None
        return SERVICES.document(row) | {"config": row.config | {"base_url": base_url}}
    if not base_url:
        raise InvalidInput(
            Problem("base_url", "is required, as the description does not give a whole address (--base-url)")
        )
    return {"name": name, "description": title[:300], "adapter": "http", "config": {"base_url": base_url}, "team": team}
