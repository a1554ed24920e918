"""What the gate would do with a request, worked out by its own checks. Nothing is sent, and nothing is recorded.

It assumes that services answer and that approvers approve. It leaves out what changes from one moment to the next:
rate limits, full queues and circuit breakers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from reach_base.wiring import not_wired
from registry.models import Capability
from registry.snapshot import CapabilityEntry, RuleEntry, Snapshot
from routing.calls.duplicates import DuplicateWrite, Guard
from routing.calls.errors import Failure, Refusal
from routing.calls.gate.authentication import in_context
from routing.calls.gate.checks import Clearance, clear, converted, guard_for, with_files
from routing.calls.request import CallRequest
from routing.calls.targets import Stopped, Target, with_credentials
from routing.policy.caller import Caller
from routing.resilience.routes import Paused, unpaused_routes


class Verdict(StrEnum):
    ALLOWED = "allowed"
    HELD = "awaiting_approval"
    SHADOWED = "shadowed"
    # By an emergency stop. A new call is refused, and a run's step waits.
    PAUSED = "paused"
    # Refused by the gate, or accepted and bound to fail.
    DENIED = "denied"
    # These two are only for steps.
    SKIPPED = "skipped"
    NOT_RUN = "not_run"


@dataclass(frozen=True)
class Prediction:
    capability: str
    verdict: Verdict
    # The grants that allow it, or what stops it.
    reasons: tuple[str, ...] = ()
    # Why a person would have to approve it, or one of its steps.
    holds: tuple[str, ...] = ()
    # The error that the caller would get, and the gate's refusal if the call would not even be accepted.
    failure: Failure | None = None
    refusal: Refusal | None = None
    clearance: Clearance | None = None
    # The services that it could go to, each with its credential.
    targets: tuple[Target, ...] = ()
    steps: tuple["StepPrediction", ...] = ()

    @property
    def code(self) -> str:
        return self.failure.code if self.failure else ""

    @property
    def open_rules(self) -> tuple[RuleEntry, ...]:
        """The rules that read parameters which are not known. Each may yet deny or hold it."""
        return self.clearance.decision.open_rules if self.clearance and not self.failure else ()

    @property
    def is_certain(self) -> bool:
        """Whether the verdict stands for any valid parameters and results that are not known yet."""
        return bool(self.failure) or not (self.open_rules or any(step.may_interfere for step in self.steps))

    def all_steps(self) -> Iterator["StepPrediction"]:
        """Yield the steps, and those of nested workflows under keys such as `outer/inner`."""
        for step in self.steps:
            yield step
            for inner in step.prediction.all_steps():
                yield replace(inner, key=f"{step.key}/{inner.key}", conditional=step.conditional or inner.conditional)


@dataclass(frozen=True)
class StepPrediction:
    # Such as `pay`, `notify[3]` or `pay.on_error`.
    key: str
    prediction: Prediction
    # The earlier steps whose results its parameters or condition need, and `input` if that is not known.
    depends_on: tuple[str, ...] = ()
    # Whether it is made at all depends on those. The prediction is for the case that it is.
    conditional: bool = False

    @property
    def may_interfere(self) -> bool:
        harmless = self.prediction.verdict in (Verdict.ALLOWED, Verdict.SKIPPED, Verdict.NOT_RUN)
        return not self.prediction.is_certain or (self.conditional and not harmless)

    def as_json(self) -> dict[str, Any]:
        found = self.prediction
        optional = {
            "code": found.code,
            "reasons": list(found.reasons if found.failure or not found.holds else found.holds),
            "depends_on": list(self.depends_on),
            "conditional": self.conditional,
        }
        line = {"id": self.key, "capability": found.capability, "status": found.verdict.value}
        return line | {name: value for name, value in optional.items() if value}


# Completes the prediction of an accepted run with its steps. Set in `reach_site.wiring`.
predict_run: Callable[[Snapshot, Caller, CallRequest, Prediction, bool], Prediction] = not_wired


def predict(snapshot: Snapshot, caller: Caller, request: CallRequest, *, params_known: bool = True) -> Prediction:
    """What `gate.submit` would do. With `params_known` off, what holds whatever the parameters are."""
    try:
        request = converted(snapshot, caller, request) if params_known else request
        caller, context = in_context(snapshot, caller, request.context)
    except Refusal as refusal:
        return _refused(request, refusal)
    request = with_files(snapshot, caller, replace(request, context=context, dry_run=True))
    return predict_converted(snapshot, caller, request, params_known)


def predict_converted(
    snapshot: Snapshot, caller: Caller, request: CallRequest, params_known: bool = True
) -> Prediction:
    """`predict` for a request whose parameters and user the gate has already settled."""
    try:
        clearance = clear(snapshot, caller, request, params_known)
        if params_known:
            _refuse_duplicate(guard_for(snapshot, caller, request, clearance))
    except Refusal as refusal:
        return _refused(request, refusal)
    capability, decision = clearance.capability, clearance.decision
    holds = decision.holds if clearance.held else ()
    accepted = Prediction(
        capability.name, _verdict(capability, holds), tuple(decision.reasons), holds, clearance=clearance
    )
    if capability.flow:
        shadowed = accepted.verdict == Verdict.SHADOWED
        return accepted if shadowed else predict_run(snapshot, caller, request, accepted, params_known)
    try:
        # As `targets.permitted_targets` does, once a call has been accepted.
        routes = unpaused_routes(snapshot, caller.agent.name, not capability.is_read, clearance.routes)
        return replace(accepted, targets=tuple(with_credentials(snapshot, caller, capability, routes).values()))
    except Paused as pause:
        return replace(accepted, verdict=Verdict.PAUSED, reasons=(f"it waits while an operator has paused {pause}",))
    except Stopped as stop:
        return failing(accepted, stop.failure)


def failing(prediction: Prediction, failure: Failure) -> Prediction:
    verdict = Verdict.PAUSED if failure.code == "paused" else Verdict.DENIED
    reasons = [failure.message] if "step" in failure.extra else failure.extra.get("reasons", [failure.message])
    return replace(prediction, verdict=verdict, reasons=tuple(reasons), failure=failure)


def _verdict(capability: CapabilityEntry, holds: tuple[str, ...]) -> Verdict:
    if capability.state == Capability.State.SHADOW:
        return Verdict.SHADOWED
    return Verdict.HELD if holds else Verdict.ALLOWED


def _refused(request: CallRequest, refusal: Refusal) -> Prediction:
    return failing(Prediction(request.capability, Verdict.DENIED, refusal=refusal), refusal.failure)


def _refuse_duplicate(guard: Guard) -> None:
    while blocker := guard.blocker():
        if not guard.lifts(blocker):
            raise DuplicateWrite(blocker)
