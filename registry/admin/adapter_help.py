"""Help for structured fields, generated from the schemas that the adapters declare."""

from collections.abc import Callable, Iterator
from typing import Any

from django.template.loader import render_to_string
from django.utils.functional import lazy
from django.utils.safestring import SafeString

from reach_base import exact_json
from registry.adapters import adapter_class, adapter_names
from registry.adapters.base import Adapter
from registry.kinds.base import Document


def _render(
    introduction: Any,
    schemas_of: Callable[[type[Adapter]], dict[str, Document]],
    shared: dict[Any, Document] | None = None,
) -> str:
    groups = [
        (title, list(_settings(schema)))
        for name in adapter_names()
        for title, schema in schemas_of(adapter_class(name)).items()
    ]
    groups += [(title, list(_settings(schema))) for title, schema in (shared or {}).items()]
    return render_to_string("console/adapter_help.html", {"introduction": introduction, "groups": groups})


# Lazy, so that a process which shows no form loads no driver for it.
adapter_help = lazy(_render, SafeString)


def _settings(schema: Document, prefix: str = "") -> Iterator[Document]:
    for name, rule in schema.get("properties", {}).items():
        yield {
            "name": prefix + name,
            "required": name in schema.get("required", ()),
            "description": rule.get("description", ""),
            "choices": rule.get("enum", ()),
            "default": exact_json.dumps_text(rule["default"]).strip('"') if "default" in rule else "",
        }
        if isinstance(inner := rule.get("additionalProperties"), dict):
            yield from _settings(inner, f"{prefix}{name}.<name>.")
