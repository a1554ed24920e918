"""Help for structured fields, generated from the schemas that the adapters declare."""

from collections.abc import Callable, Iterator
from typing import Any

from django.template.loader import render_to_string
from django.utils.functional import lazy
from django.utils.safestring import SafeString

from reach_base import exact_json
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.manifests.kinds.base import Document
from registry.models import Service
from registry.proposals.entries import open_proposals


def adapters_in_use() -> list[type[Adapter]]:
    """Those of services, published or proposed. Loading the others would import every driver."""
    proposed = open_proposals().filter(section="services").values_list("document", flat=True)
    names = {*Service.objects.values_list("adapter", flat=True), *(entry["adapter"] for entry in proposed if entry)}
    return [adapter for adapter in map(adapter_class, sorted(names)) if not adapter.unavailable]


def _render(
    introduction: Any,
    schemas_of: Callable[[type[Adapter]], dict[str, Document]],
    shared: dict[Any, Document] | None = None,
) -> str:
    titled = [pair for adapter in adapters_in_use() for pair in schemas_of(adapter).items()]
    # Adapters that ride on HTTP share its credentials' schemas.
    schemas = {id(schema): schema for _title, schema in titled}.values()
    groups = [
        (", ".join(title for title, each in titled if each is schema), list(settings_of(schema))) for schema in schemas
    ]
    groups += [(title, list(settings_of(schema))) for title, schema in (shared or {}).items()]
    return render_to_string("console/adapter_help.html", {"introduction": introduction, "groups": groups})


# Lazy, so that a process which shows no form loads no driver for it.
adapter_help = lazy(_render, SafeString)


def settings_of(schema: Document, prefix: str = "") -> Iterator[Document]:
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
