"""How far a run has got. It holds no results: those stay in the steps' own calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from routing.calls.states import UNFINISHED, Status

SKIPPED = "skipped"


class Role(StrEnum):
    """Which of a step's calls is meant."""

    MAIN = "main"
    ALTERNATIVE = "on_error"
    UNDO = "compensate"


def key_of(step: str, item: int | None, role: str = Role.MAIN) -> str:
    """The name of one call within its run, such as `pay`, `notify[3]` or `pay.compensate`."""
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
    # Whether the service has more of the list that it read.
    more: bool = False
    # Whether it, or a call in its nested run, needed approval.
    held: bool = False
    # Whether it is the run of a nested workflow.
    nested: bool = False
    # What that run's progress said when it had succeeded.
    handed_up: list[dict[str, Any]] = field(default_factory=list)
    lasting: bool = False
    # Each call, in a nested run too, that waits for a person: its `step`, `task_id` and what it `needs`.
    waits: list[dict[str, str]] = field(default_factory=list)
    # Its position among the calls that have ended.
    order: int = 0
    # For a compensation that failed: whether its alert was raised.
    alerted: bool = False

    @property
    def key(self) -> str:
        return f"{key_of(self.step, self.item)}/{self.part}" if self.part else key_of(self.step, self.item, self.role)

    @property
    def is_open(self) -> bool:
        """Whether it is under way, or is a write that waits for a person to say what became of it."""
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


class StepOutcome(NamedTuple):
    """How a step ended, with all its items and alternatives."""

    # `success`, `failed` or `skipped`.
    status: str
    # The work done by then, along the longest path to it.
    spent_ms: int
    degraded: str = ""


@dataclass
class Progress:
    """The stored state of a run, with indexes that let a turn look only at what has changed.

    Change `records`, `widths` and `outcomes` only through `add`, `begin_step` and `end_step`, which keep the indexes.
    """

    records: dict[str, Record] = field(default_factory=dict)
    # For each step that has begun, the length of its `for_each`, or None without one.
    widths: dict[str, int | None] = field(default_factory=dict)
    outcomes: dict[str, StepOutcome] = field(default_factory=dict)
    # Set once, and from then on nothing is started but compensations.
    failure: dict[str, Any] | None = None
    cancelled_by: str | None = None
    # For each step that a limit has turned away: since when and until when, in ms of the epoch.
    deferred: dict[str, list[int]] = field(default_factory=dict)
    # The sensitive values met so far, which the history must not show.
    hidden: list[list[str]] = field(default_factory=list)
    # Of a nested run that has succeeded: its compensations, and whether it did more than those would undo.
    handed_up: list[dict[str, Any]] = field(default_factory=list)
    lasting: bool = False

    def __post_init__(self) -> None:
        # For each step, the items whose call has yet to be made, or has ended since the planner last looked.
        self.items_to_plan: defaultdict[str, set[int | None]] = defaultdict(set)
        # The steps whose line in the trace is out of date.
        self.changed_steps: set[str] = set()
        self.records_by_step: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._latest: defaultdict[str, dict[int | None, Record]] = defaultdict(dict)
        self._open: dict[str, Record] = {}
        self._records_as_json: dict[str, dict[str, Any]] = {}
        self._last_order = 0

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Progress":
        indexed = ("records", "widths", "endings")
        progress = cls(**{name: value for name, value in stored.items() if name not in indexed})
        for step, width in stored.get("widths", {}).items():
            progress.begin_step(step, width)
        for record in stored.get("records", ()):
            progress.add(Record(**record))
        for step, outcome in stored.get("endings", {}).items():
            progress.end_step(step, StepOutcome(*outcome))
        return progress

    def as_json(self) -> dict[str, Any]:
        """A copy, which later changes leave as it is."""
        return {
            "records": list(self._records_as_json.values()),
            "widths": dict(self.widths),
            "endings": dict(self.outcomes),
            "failure": self.failure,
            "cancelled_by": self.cancelled_by,
            "deferred": dict(self.deferred),
            "hidden": self.hidden,
            "handed_up": list(self.handed_up),
            "lasting": self.lasting,
        }

    def begin_step(self, step: str, width: int | None) -> None:
        self.widths[step] = width
        self.items_to_plan[step].update(self.items_of(step))
        self.changed_steps.add(step)

    def end_step(self, step: str, outcome: StepOutcome) -> None:
        self.outcomes[step] = outcome
        self.changed_steps.add(step)

    def add(self, record: Record) -> None:
        """Note a new record, or a change to one."""
        key, step = record.key, record.step
        if record.is_open:
            self._open[key] = record
            self.items_to_plan[step].discard(record.item)
        else:
            self._open.pop(key, None)
            self.items_to_plan[step].add(record.item)
            record.order = record.order or self._last_order + 1
        self._last_order = max(self._last_order, record.order)
        self.records[key] = self.records_by_step[step][key] = record
        if record.role == Role.ALTERNATIVE:
            self._latest[step][record.item] = record
        elif record.role == Role.MAIN:
            self._latest[step].setdefault(record.item, record)
        # Fields that are at their defaults are left out, as this is stored after every step.
        self._records_as_json[key] = {name: value for name, value in vars(record).items() if value or name == "item"}
        self.changed_steps.add(step)

    def items_of(self, step: str) -> list[int | None]:
        """The indexes of its `for_each`, or one None without it. Empty until the step has begun."""
        if step not in self.widths:
            return []
        return [None] if (width := self.widths[step]) is None else list(range(width))

    def latest_records(self, step: str) -> list[Record]:
        """For each item that has a record: the alternative's if that was tried, and otherwise the step's own."""
        latest = self._latest[step]
        return [latest[item] for item in self.items_of(step) if item in latest]

    def open_records(self) -> list[Record]:
        return list(self._open.values())

    def waits(self) -> Iterator[dict[str, str]]:
        """What the run needs from people: approvals, and resolutions of unknown writes."""
        return (wait for record in self._open.values() for wait in record.waits)

    @property
    def is_paused(self) -> bool:
        return any(wait["needs"] == "resolution" for wait in self.waits())

    @property
    def spent_ms(self) -> int:
        return max((outcome.spent_ms for outcome in self.outcomes.values()), default=0)
