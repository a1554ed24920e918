"""How far a run has got. It holds no results: those stay in the steps' own calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from routing.calls.states import UNFINISHED, Status

SKIPPED = "skipped"


class Role(StrEnum):
    MAIN = "main"
    ALTERNATIVE = "on_error"
    UNDO = "compensate"


def key_of(step: str, item: int | None, role: str = Role.MAIN) -> str:
    """Such as `pay`, `notify[3]` or `pay.compensate`."""
    return step + ("" if item is None else f"[{item}]") + ("" if role == Role.MAIN else f".{role}")


@dataclass
class Record:
    """One call of a run, or one that could not be made."""

    step: str
    item: int | None
    role: str
    capability: str
    # For a compensation that a nested run handed up, its key there.
    part: str = ""
    # A call's, or `skipped`.
    status: str = Status.QUEUED.value
    task_id: str = ""
    error: dict[str, Any] | None = None
    side_effect: str = "none"
    ms: int = 0
    # Why its result is less than what was asked for, if it is.
    degraded: str = ""
    # Whether it is the run of a nested workflow.
    nested: bool = False
    # What that run's progress said when it had succeeded.
    handed_up: list[dict[str, Any]] = field(default_factory=list)
    lasting: bool = False
    # Each call, in a nested run too, that waits for a person: its `step`, `task_id` and what it `needs`.
    waits: list[dict[str, str]] = field(default_factory=list)
    # Its place among the calls that have ended.
    order: int = 0
    alerted: bool = False

    @property
    def key(self) -> str:
        return f"{key_of(self.step, self.item)}/{self.part}" if self.part else key_of(self.step, self.item, self.role)

    @property
    def is_open(self) -> bool:
        return self.status in UNFINISHED or self.side_effect == "unknown"

    @property
    def is_done(self) -> bool:
        return self.status == Status.SUCCESS or (self.status == Status.UNKNOWN and self.side_effect == "applied")

    @property
    def has_failed(self) -> bool:
        return not (self.is_open or self.is_done or self.status == SKIPPED)

    @property
    def can_be_undone(self) -> bool:
        """A write whose reply was unusable has been carried out too. A nested run that failed only partly has."""
        return self.role != Role.UNDO and (self.is_done or (self.side_effect == "applied" and not self.nested))


@dataclass
class Ending:
    # `success`, `failed` or `skipped`.
    status: str
    # The work done by then, along the longest path to it.
    spent_ms: int
    degraded: str = ""


@dataclass
class Progress:
    records: dict[str, Record] = field(default_factory=dict)
    # For each step that has begun, the length of its `for_each`, or None without one.
    widths: dict[str, int | None] = field(default_factory=dict)
    endings: dict[str, Ending] = field(default_factory=dict)
    # Set once, and from then on nothing is started but compensations.
    failure: dict[str, Any] | None = None
    cancelled_by: str | None = None
    # For each step that a limit has turned away: since when and until when, in ms of the epoch.
    deferred: dict[str, list[int]] = field(default_factory=dict)
    hidden: list[list[str]] = field(default_factory=list)
    # Of a nested run that has succeeded: its compensations, and whether it did more than those would undo.
    handed_up: list[dict[str, Any]] = field(default_factory=list)
    lasting: bool = False

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Progress":
        records = (Record(**each) for each in stored.get("records", ()))
        endings = {name: Ending(*each) for name, each in stored.get("endings", {}).items()}
        plain = {name: value for name, value in stored.items() if name not in ("records", "endings")}
        return cls(records={record.key: record for record in records}, endings=endings, **plain)

    def as_json(self) -> dict[str, Any]:
        # It is written after every step, so what is at its default is left out.
        records = [
            {name: value for name, value in vars(each).items() if value or name == "item"}
            for each in self.records.values()
        ]
        endings = {name: list(vars(ending).values()) for name, ending in self.endings.items()}
        return vars(self) | {"records": records, "endings": endings}

    def add(self, record: Record) -> None:
        """Call it again when the record has changed."""
        if not (record.is_open or record.order):
            record.order = 1 + max((each.order for each in self.records.values()), default=0)
        self.records[record.key] = record

    def items_of(self, step: str) -> list[int | None]:
        if step not in self.widths:
            return []
        return [None] if (width := self.widths[step]) is None else list(range(width))

    def latest(self, step: str, item: int | None) -> Record | None:
        """The alternative if it was tried, and otherwise the step's own call."""
        return self.records.get(key_of(step, item, Role.ALTERNATIVE)) or self.records.get(key_of(step, item))

    def outcomes(self, step: str) -> list[Record]:
        return [record for item in self.items_of(step) if (record := self.latest(step, item))]

    def open_records(self) -> list[Record]:
        return [record for record in self.records.values() if record.is_open]

    def waits(self) -> Iterator[dict[str, str]]:
        return (wait for record in self.records.values() for wait in record.waits)

    @property
    def is_paused(self) -> bool:
        return any(wait["needs"] == "resolution" for wait in self.waits())

    @property
    def spent_ms(self) -> int:
        return max((ending.spent_ms for ending in self.endings.values()), default=0)
