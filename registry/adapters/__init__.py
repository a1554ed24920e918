"""One module or package a protocol."""

from functools import cache
from pkgutil import resolve_name

from registry.adapters.base import Adapter

# Imported on first use, so that a process loads only the drivers it needs.
_ADAPTERS = {
    "http": "registry.adapters.http:HttpAdapter",
    "sql": "registry.adapters.sql:SqlAdapter",
}


def adapter_names() -> list[str]:
    return sorted(_ADAPTERS)


@cache
def adapter_class(name: str) -> type[Adapter]:
    return resolve_name(_ADAPTERS[name])
