"""One package a protocol, each with its `ADAPTER`. The plain modules here are what they share."""

import ast
import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import iter_modules

from registry.adapters.base import Adapter
from registry.adapters.errors import install_hint
from registry.adapters.unavailable import stand_in

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "agent_reach.adapters"


def adapter_names() -> list[str]:
    return sorted(_entry_points())


def adapter_summary(name: str) -> str:
    """Its package's first line, which can be read without importing a driver."""
    if package := _entry_points()[name].dist:
        return str(package.metadata.json.get("summary", package.name))
    source = Path(__file__).parent.joinpath(name, "__init__.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


@cache
def adapter_class(name: str) -> type[Adapter]:
    """Imported on first use. For one that cannot be, this gives a stand-in whose `unavailable` says why."""
    if (point := _entry_points().get(name)) is None:
        return stand_in(name, "is not installed")
    try:
        found = point.load()
    except Exception as error:
        if isinstance(error, ImportError) and point.dist is None:
            logger.info("The %s adapter cannot be imported: %s", name, error)
            return stand_in(name, install_hint(name))
        source = f" from {point.dist.name}" if point.dist else ""
        return stand_in(name, f"cannot be loaded{source} ({type(error).__name__}: {error})")
    if not (isinstance(found, type) and issubclass(found, Adapter) and getattr(found, "name", "") == name):
        return stand_in(name, f"cannot be loaded, as {point.value} is not a subclass of Adapter with that name")
    return found


@cache
def _entry_points() -> dict[str, EntryPoint]:
    own = (module.name for module in iter_modules(__path__) if module.ispkg)
    points = {name: EntryPoint(name, f"{__name__}.{name}:ADAPTER", ENTRY_POINT_GROUP) for name in own}
    for point in entry_points(group=ENTRY_POINT_GROUP):
        # Or installing a package would hand it the credentials of services that exist.
        if points.setdefault(point.name, point) is not point:
            logger.warning("The adapter %s is ignored, as the name %s is taken", point.value, point.name)
    return points
