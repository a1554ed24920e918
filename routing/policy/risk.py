"""Scores a call from 0 to 100 by the data's sensitivity, the user's level and the task's purpose."""

from dataclasses import dataclass

from registry.compiled import CapabilityEntry, UserEntry
from registry.models import Sensitivity

# For each sensitivity: its points, and the level of user that it is meant for.
# With no purposes listed, even restricted data for an unknown user stays under the default thresholds.
_SENSITIVITY: dict[str, tuple[int, int]] = {
    Sensitivity.PUBLIC: (0, 1),
    Sensitivity.INTERNAL: (10, 1),
    Sensitivity.CONFIDENTIAL: (25, 2),
    Sensitivity.FINANCIAL: (25, 2),
    Sensitivity.RESTRICTED: (35, 3),
}
POINTS_PER_MISSING_LEVEL = 10
POINTS_FOR_NO_PURPOSE = 25
POINTS_FOR_WRONG_PURPOSE = 50


@dataclass(frozen=True)
class Risk:
    score: int
    explanation: str


def assess(capability: CapabilityEntry, user: UserEntry | None, purpose: str) -> Risk:
    points, level_needed = _SENSITIVITY[capability.sensitivity]
    parts = {f"{capability.sensitivity} data": points}
    # A call that names no user counts as the lowest level, so that leaving the user out gains nothing.
    if (level := user.level if user else 1) < level_needed:
        parts[f"user level {level} of {level_needed}"] = (level_needed - level) * POINTS_PER_MISSING_LEVEL
    if capability.purposes and purpose not in capability.purposes:
        cause = "the wrong purpose" if purpose else "no purpose stated"
        parts[cause] = POINTS_FOR_WRONG_PURPOSE if purpose else POINTS_FOR_NO_PURPOSE
    score = min(100, sum(parts.values()))
    return Risk(score, f"risk score {score} ({', '.join(f'{cause} +{value}' for cause, value in parts.items())})")
