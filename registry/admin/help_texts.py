"""Labels and help that several pages share, and help generated from the schemas that adapters declare."""

from collections.abc import Callable, Iterator
from typing import Any

from django.template.loader import render_to_string
from django.utils.functional import lazy
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.manifests.kinds.base import Document
from registry.models import Service
from registry.proposals.entries import open_proposals

SHARED_HELP: dict[str, Any] = {
    "name": _("Letters, digits, _ and -. It cannot be changed later."),
    "rate_limit": _("Such as {capacity: 20, refill_per_sec: 5}: bursts of 20, then 5 a second. Blank is no limit."),
    "limits": _("How many calls may run, wait and be queued, such as {running: 100, waiting: 100, queued: 500}."),
    "health_check": _("Such as {path: /healthz, interval_sec: 30}, or {} for a database."),
    "adaptive_timeout": _("For reads: cuts a slow attempt short and retries. Such as {min_ms: 200, max_ms: 5000}."),
    "retry_later_sec": _("For background calls that have run out of retries: the delays, such as [30, 300, 1800]."),
    "fallback": _("For reads, when every route has failed: {capability: NAME} of another read, or {value: ...}."),
}
_ROUTE_OPTIONS = {
    "priority": _("Lower is tried first. Left out, it is the route's place in the list."),
    "success_when": _('A condition on the reply, such as "result.code == 0". If false, the service has refused.'),
    "fault_when": _("A condition on the reply. If true, the service has failed, as with a 5xx."),
    "job": _(
        "For a service that answers with a job to ask after: {params: {id: job.id}, poll: {path: '/jobs/{id}'}, "
        "done_when: ...}, and optionally failed_when, interval_sec and timeout_sec."
    ),
}
ROUTE_HELP = {"properties": {name: {"description": text} for name, text in _ROUTE_OPTIONS.items()}}


def adapters_in_use() -> list[type[Adapter]]:
    """Return the adapters of published or proposed services. Loading the others would import every driver."""
    proposed = open_proposals().filter(section="services").values_list("document", flat=True)
    names = {*Service.objects.values_list("adapter", flat=True), *(entry["adapter"] for entry in proposed if entry)}
    return [adapter for adapter in map(adapter_class, sorted(names)) if not adapter.unavailable]


def _render(
    introduction: Any,
    schemas_of: Callable[[type[Adapter]], dict[str, Document]],
    shared: dict[Any, Document] | None = None,
) -> str:
    titled = [pair for adapter in adapters_in_use() for pair in schemas_of(adapter).items()]
    # Adapters that use HTTP share its credentials' schemas.
    schemas = {id(schema): schema for _title, schema in titled}.values()
    groups = [
        (", ".join(title for title, each in titled if each is schema), list(settings_of(schema))) for schema in schemas
    ]
    groups += [(title, list(settings_of(schema))) for title, schema in (shared or {}).items()]
    return render_to_string("console/adapter_help.html", {"introduction": introduction, "groups": groups})


# Lazy, so that a process which shows no form loads no driver for it.
adapter_help = lazy(_render, SafeString)


def settings_of(schema: Document, prefix: str = "") -> Iterator[Document]:
    """Yield a row of help for each setting in a schema, at any depth."""
    for name, rule in schema.get("properties", {}).items():
        yield {
            "name": prefix + name,
            "required": name in schema.get("required", ()),
            "description": rule.get("description", ""),
            "choices": rule.get("enum", ()),
            "default": exact_json.dumps_text(rule["default"]).strip('"') if "default" in rule else "",
        }
        yield from settings_of(rule, f"{prefix}{name}.")
        if isinstance(inner := rule.get("items"), dict):
            yield from settings_of(inner, f"{prefix}{name}[].")
        if isinstance(inner := rule.get("additionalProperties"), dict):
            yield from settings_of(inner, f"{prefix}{name}.<name>.")
