"""What became of a call, and the errors that carry it."""

from dataclasses import dataclass, field
from typing import Any

from reach_client import exact
from reach_client.exact import Json

_UNFINISHED = frozenset({"queued", "running", "retrying", "awaiting_approval"})
_GROUNDING = ("tool_name", "retrieved_at", "record_count")
_CAVEATS = (
    *("truncated", "omitted", "degraded", "masked", "summary", "shape", "unmatched", "select_error"),
    *("more", "headers"),
)
_MORE = "The service has more items than this call read. For those, call again, adding the fields of any more.next."
_MORE_IN_A_STEP = "One of its steps read only a part of a list. If that matters, tell the user."
_PENDING = "This has not happened yet, and may still. Say so, and do not call the tool again for it."
_UNREPEATABLE = "It may have been carried out, or may still be. If it changes anything, do not call it again: say so."
_ALREADY_DONE = (
    "This was already done, and error.earlier is that call's outcome. Carry on from it. "
    "If it has been undone since, or the user wants it once more, tell them that it was not done again."
)


@dataclass(frozen=True)
class Outcome:
    envelope: Json
    # The result with its later pages, if it had any.
    _whole: Any = field(default=None, repr=False)

    @classmethod
    def without_answer(cls, request: Json, code: str, message: str, hint: str, *, sent: bool = False) -> "Outcome":
        """In the gateway's shape, for what the gateway could not speak about."""
        error = {"code": code, "message": message, "hint": hint, "side_effect": "unknown" if sent else "none"}
        return cls(
            {
                **{name: request.get(name) for name in ("request_id", "task_id", "trace_id")},
                "status": "unknown" if sent else "failed",
                "result": None,
                "error": error,
                "meta": {"tool_name": request.get("capability"), "retrieved_at": None, "record_count": 0},
            }
        )

    @property
    def status(self) -> str:
        return self.envelope["status"]

    @property
    def ok(self) -> bool:
        return self.status == "success"

    @property
    def finished(self) -> bool:
        return self.status not in _UNFINISHED

    @property
    def result(self) -> Any:
        """Raises `CallFailed` unless the call succeeded, so that a failure is never read as an empty answer."""
        if not self.ok:
            raise CallFailed(self)
        return self.envelope["result"] if self._whole is None else self._whole

    @property
    def error(self) -> Json | None:
        return self.envelope["error"]

    @property
    def meta(self) -> Json:
        return self.envelope["meta"]

    @property
    def task_id(self) -> str | None:
        return self.envelope["task_id"]

    @property
    def request_id(self) -> str | None:
        return self.envelope["request_id"]

    def for_model(self) -> str:
        """JSON that says where the result is from, when it was fetched, and whether any of it is missing."""
        shown = {"status": self.status, **{name: self.meta.get(name) for name in _GROUNDING}}
        shown |= {name: self.meta[name] for name in _CAVEATS if self.meta.get(name)}
        if "more" in shown:
            shown["hint"] = _MORE_IN_A_STEP if "steps" in self.meta else _MORE
        if self.ok:
            return exact.dumps(shown | {"result": self.envelope["result"]})
        rest = {"task_id": self.task_id, "error": self.error, "hint": None if self.finished else _PENDING}
        if self.error and (earlier := self.error.get("earlier")) and earlier["status"] == "success":
            told = exact.loads(Outcome(earlier).for_model())
            rest["error"] = self.error | {"hint": _ALREADY_DONE, "earlier": told}
        elif self.error and (self.error.get("side_effect") == "unknown" or self.error.get("code") == "duplicate_write"):
            # A program is told to repeat the request_id or to poll. A model can do neither, and would write twice.
            rest |= {"error": self.error | {"retryable": False, "hint": _UNREPEATABLE}, "request_id": self.request_id}
        return exact.dumps(shown | {name: value for name, value in rest.items() if value})


class ReachError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        if not (error := self.outcome.error):
            return f"The call has no result: its status is {self.outcome.status}."
        fields = f" {exact.dumps(error['fields'])}" if error.get("fields") else ""
        return f"{error['code']}: {error['message']}{fields} {error.get('hint') or ''}".strip()


class CallFailed(ReachError):
    """The result of a call was read, and it has none."""


class Refused(ReachError):
    """The gateway turned down a request other than a call, such as a search or a poll."""


class Unreachable(ReachError):
    """The gateway gave no answer. `outcome.status` is `unknown` if the request may have arrived."""
