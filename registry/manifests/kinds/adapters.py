"""What every write asks of an adapter: that it is installed, and that only the host decides what runs on the host."""

from collections.abc import Iterable, Sequence

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.manifests.kinds.base import Document, Writing
from registry.models import Capability, Route, Service

APPLY_ONLY = "on the host, so only `reach apply` may set it"
HOST_ONLY = f"decides what is run or read {APPLY_ONLY}"


def installed_adapter(service: Service, field: str) -> type[Adapter]:
    adapter = adapter_class(service.adapter)
    if adapter.unavailable:
        raise InvalidInput(Problem(field, adapter.unavailable))
    return adapter


def require_host_for_routes(row: Capability, routes: Sequence[Route], document: Document, writing: Writing) -> None:
    """The input schema counts too, as it limits what an agent can put into the endpoint."""
    if writing.author.on_host or not (wanted := _on_host(routes)):
        return
    if not (row.pk and wanted <= _on_host(row.routes.all())):
        raise InvalidInput(Problem("endpoint_config", HOST_ONLY))
    if not exact_json.same(row.input_schema, document["input_schema"]):
        raise InvalidInput(Problem("input_schema", HOST_ONLY))


def _on_host(routes: Iterable[Route]) -> set[bytes]:
    found = set()
    for route in routes:
        service = route.service
        endpoints = [route.endpoint, *([route.options["job"]["poll"]] if "job" in route.options else [])]
        if any(adapter_class(service.adapter).endpoint_touches_host(service.config, each) for each in endpoints):
            found.add(exact_json.canonical([service.name, route.endpoint, route.options.get("job")]))
    return found
