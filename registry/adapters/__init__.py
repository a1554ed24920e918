"""Finds and loads adapters.

Each protocol is a package that sets `ADAPTER`. Its `settings.py` has the schemas and the checks, and its `adapter.py`
sends. The plain modules here are shared by several adapters.
"""

import ast
import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import iter_modules
from typing import NoReturn

from reach_base.deadline import Deadline
from reach_base.schemas import object_schema
from registry.adapters.base import Adapter, Attempt, Config, Login
from registry.adapters.errors import NotSent, install_hint

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "agent_reach.adapters"


def adapter_names() -> list[str]:
    return sorted(_entry_points())


def adapter_summary(name: str) -> str:
    """Return an adapter's one-line description, without importing its driver."""
    if package := _entry_points()[name].dist:
        return str(package.metadata.json.get("summary", package.name))
    source = Path(__file__).parent.joinpath(name, "__init__.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


@cache
def adapter_class(name: str) -> type[Adapter]:
    """Import an adapter. If that fails, return a stand-in whose `unavailable` says why."""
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


def stand_in(adapter: str, reason: str) -> type[Adapter]:
    """Make a substitute for an adapter that cannot be loaded, so that only its own services fail."""

    class Unavailable(Adapter):
        name = adapter
        description = unavailable = f"the {adapter} adapter {reason}"
        service_schema = endpoint_schema = object_schema({})
        keeps_deadline = True

        @classmethod
        def addresses(cls, config: Config) -> list[str]:
            return []

        def execute(self, attempt: Attempt) -> NoReturn:
            self.probe(attempt.login, attempt.deadline)

        def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> NoReturn:
            raise NotSent(self.unavailable, code="adapter_unavailable", transient=False)

    return Unavailable


@cache
def _entry_points() -> dict[str, EntryPoint]:
    own = (module.name for module in iter_modules(__path__) if module.ispkg)
    points = {name: EntryPoint(name, f"{__name__}.{name}:ADAPTER", ENTRY_POINT_GROUP) for name in own}
    for point in entry_points(group=ENTRY_POINT_GROUP):
        # A package may not replace an adapter, or installing it would hand it existing services' credentials.
        if points.setdefault(point.name, point) is not point:
            logger.warning("The adapter %s is ignored, as the name %s is taken", point.value, point.name)
    return points
