"""One module or package for each adapter that can be imported into. It has the adapter's name and sets `FORMAT`."""

from functools import cache
from pkgutil import iter_modules, resolve_name

from registry.importers.formats.base import Format


@cache
def formats() -> dict[str, Format]:
    """By adapter. HTTP comes first, as its descriptions may quote any other kind."""
    names = sorted((module.name for module in iter_modules(__path__)), key=lambda name: (name != "http", name))
    return {name: resolve_name(f"{__name__}.{name}:FORMAT") for name in names if name != "base"}


def readable_files() -> str:
    return "; ".join(each.files for each in formats().values() if each.files)


def askable_adapters() -> list[str]:
    return [name for name, each in formats().items() if each.asks]


def asking_hint() -> str:
    return f"If this is a running service and not a file, name its adapter: {', '.join(askable_adapters())}."
