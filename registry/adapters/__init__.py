"""One package a protocol, each with its `ADAPTER`. The plain modules here are what they share."""

from functools import cache
from pkgutil import iter_modules, resolve_name

from registry.adapters.base import Adapter


def adapter_names() -> list[str]:
    return sorted(module.name for module in iter_modules(__path__) if module.ispkg)


@cache
def adapter_class(name: str) -> type[Adapter]:
    """Imported on first use, so that a process loads only the drivers it needs."""
    return resolve_name(f"{__name__}.{name}:ADAPTER")
