"""Capabilities and their routes as a snapshot holds them. Validators and digests are built when first needed."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from reach_base import exact_json
from reach_base.schemas import Schema, closed
from reach_base.schemas.aliases import Aliases
from reach_base.schemas.conversions import Conversion
from registry import models
from registry.adapters import adapter_class
from registry.snapshot.file_params import FileParams
from registry.snapshot.flows import WORKFLOW, Flow
from registry.snapshot.shaping import Shaping
from registry.snapshot.shown_schema import shown_schema

# Longer than MCP clients wait for an answer before their model tries again.
DEFAULT_REPEAT_WINDOW_SECONDS = 300
MAX_REPEAT_WINDOW_SECONDS = 24 * 3600

# The capability that reads a link from an earlier result. It is the gateway's own, and in no snapshot.
READ_RESOURCE = "reach_read_resource"


def polls_of(options: dict[str, Any]) -> list[dict[str, Any]]:
    """List the endpoint that a route's job is polled at. One that is polled at its location, by GET, has none."""
    return [options["job"]["poll"]] if "poll" in options.get("job", {}) else []


@dataclass(frozen=True)
class RouteEntry:
    position: int
    service: str
    endpoint: dict[str, Any]
    # The route's fields that the gateway itself reads, such as `success_when` and `job`.
    options: dict[str, Any]
    deletes: bool
    # For a partial update, the parameters that are not fields of the record. None for any other request.
    beside_update: frozenset[str] | None = None
    # The parameters that it sends as files.
    file_params: frozenset[str] = frozenset()

    @classmethod
    def of(cls, row: models.Route) -> "RouteEntry":
        adapter = adapter_class(row.service.adapter)
        options = ({"job": job} if (job := adapter.own_job(row.endpoint)) else {}) | row.options
        deletes, beside_update = adapter.deletes(row.endpoint), adapter.params_beside_update(row.endpoint)
        files = frozenset(adapter.file_params(row.endpoint))
        return cls(row.position, row.service.name, row.endpoint, options, deletes, beside_update, files)

    @property
    def priority(self) -> int:
        return self.options.get("priority", self.position)

    @property
    def job_interval(self) -> int:
        return int(self.options["job"].get("interval_sec", 2))


# A workflow's one route. It leads to no entry of `Snapshot.services`.
BY_STEPS = RouteEntry(0, WORKFLOW, {}, {}, False)


@dataclass(frozen=True)
class CapabilityEntry:
    id: int
    version: int
    name: str
    description: str
    state: str
    action: str
    label: str
    input_schema: dict[str, Any]
    send_defaults: bool
    idempotent: bool
    timeout_ms: int
    retries: int
    rename: dict[str, str] | None
    output_schema: dict[str, Any] | None
    mask: list[str | dict[str, str]] | None
    summary_fields: list[str]
    summary_template: str
    max_output_size: int | None
    examples: list[str]
    triggers: list[dict[str, Any]]
    tags: list[str]
    sensitivity: str
    purposes: list[str]
    requires_approval: bool | None
    quorum: int
    approval_expires_sec: int | None
    rate_limit: dict[str, Any] | None
    adaptive_timeout: dict[str, Any] | None
    retry_later_sec: list[int] | None
    fallback: dict[str, Any] | None
    repeat_window_sec: int | None
    cost: int | Decimal | None
    steps: list[dict[str, Any]] | None
    result: Any
    routes: tuple[RouteEntry, ...]
    # For `READ_RESOURCE`: the workflows or tool through which the link came, and last the tool that was given it.
    links_of: tuple["CapabilityEntry", ...] = ()

    @classmethod
    def of(cls, row: models.Capability, unsaved: list[models.Route] | None = None) -> "CapabilityEntry":
        derived = ("label", "routes", "links_of")
        same_name = {name: getattr(row, name) for name in cls.__dataclass_fields__ if name not in derived}
        routes = (BY_STEPS,) if row.steps else tuple(map(RouteEntry.of, unsaved or row.routes.all()))
        return cls(**same_name, label=row.permission_required, routes=routes)

    @property
    def is_read(self) -> bool:
        return self.action == models.Action.READ

    @property
    def repeat_window(self) -> int:
        """For how many seconds after a success an identical write from a model is refused."""
        return DEFAULT_REPEAT_WINDOW_SECONDS if self.repeat_window_sec is None else self.repeat_window_sec

    @cached_property
    def flow(self) -> Flow | None:
        return Flow(vars(self)) if self.steps else None

    @cached_property
    def held_by_default(self) -> str:
        """Why it needs approval unless an admin waives that, or nothing."""
        if self.name.lower().startswith("delete_") or any(route.deletes for route in self.routes):
            return "deletes something"
        sensitive = self.sensitivity in (models.Sensitivity.FINANCIAL, models.Sensitivity.RESTRICTED)
        return f"is marked {self.sensitivity}" if sensitive else ""

    @cached_property
    def params_schema(self) -> Schema:
        return Schema(closed(self.input_schema))

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.listed_schema)

    @cached_property
    def file_params(self) -> FileParams:
        return FileParams(
            self.input_schema, frozenset.intersection(*(each.file_params for each in self.routes or [BY_STEPS]))
        )

    @property
    def listed_schema(self) -> dict[str, Any]:
        """The input schema to advertise, which also says where a file's reference fits."""
        return self.file_params.listed_schema

    @cached_property
    def conversion(self) -> Conversion:
        return Conversion(self.input_schema, self.params_schema)

    def converted(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters as they are sent, with their declared types and defaults. Raises `InvalidInput`."""
        typed = self.typed(params)
        return self.with_defaults(typed) if self.send_defaults else typed

    def typed(self, params: dict[str, Any]) -> dict[str, Any]:
        typed = self.conversion.typed(params)
        if typed is params or not self.aliases.by_name:
            return typed
        # An object that came as text may have aliases in it.
        return self.conversion.typed(self.aliases.restore(typed))

    def with_defaults(self, params: dict[str, Any]) -> dict[str, Any]:
        return self.conversion.with_defaults(params, self._takes_defaults)

    @cached_property
    def _takes_defaults(self) -> frozenset[str] | None:
        """The parameters that get defaults, or None for all. In a partial update one would overwrite a stored value."""
        beside = [route.beside_update for route in self.routes if route.beside_update is not None]
        return frozenset.intersection(*beside) if beside else None

    @cached_property
    def shaping(self) -> Shaping:
        return Shaping.of(vars(self))

    @cached_property
    def shown_schema(self) -> dict[str, Any] | None:
        """The output schema to advertise: the one that results fit once they are shaped."""
        return shown_schema(self.shaping)

    @cached_property
    def meaning(self) -> bytes:
        """A digest that changes whenever the same parameters could come to do something else."""
        routes = [[route.service, route.endpoint, route.options] for route in self.routes]
        return exact_json.digest([self.id, self.action, self.idempotent, self.input_schema, routes])
