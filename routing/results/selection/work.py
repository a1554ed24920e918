"""The limit on one selection's work, which also bounds the memory that it takes and the size of what it gives."""

from typing import Any

from reach_base.deadline import checkpoint
from reach_base.reply_limits import reserve_memory

# A step is about the cost of reading one field. JMESPath has no joins, so honest work grows only with the result.
MIN_STEPS = 100_000
STEPS_A_BYTE = 4
MAX_STEPS = 4_000_000
CHARACTERS_A_STEP = 16
MEMORY_A_STEP = 32
# Deeper than any reply that is meant to be read, and well short of what storing and sending can take.
MAX_DEPTH = 128
_STEPS_BETWEEN_REPORTS = 500


class SelectFailed(Exception):
    """The message follows the word "select", and quotes no value."""


class Budget:
    def __init__(self, result_bytes: int) -> None:
        self._left = min(MIN_STEPS + STEPS_A_BYTE * result_bytes, MAX_STEPS)
        self._unreported = 0

    def spend(self, steps: int) -> None:
        """Call before the work. Raises `SelectFailed`, or `OutOfTime` at a deadline that is enforced."""
        self._left -= steps
        if self._left < 0:
            raise SelectFailed("takes too much work, or gives too much")
        self._unreported += steps
        if self._unreported > _STEPS_BETWEEN_REPORTS:
            checkpoint(self._unreported)
            reserve_memory(self._unreported * MEMORY_A_STEP)
            self._unreported = 0

    def spend_on(self, value: Any) -> None:
        """Pay for going through a value once, without looking into its items."""
        self.spend(len(value) if isinstance(value, list | dict) else _weight(value))

    def spend_on_all_of(self, value: Any, depth: int = 0) -> None:
        """Pay for writing a value out. One that holds a part many times over is far larger than the work it took."""
        if not isinstance(value, list | dict):
            return self.spend(_weight(value))
        if depth > MAX_DEPTH:
            raise SelectFailed(f"gives a value that is nested more than {MAX_DEPTH} levels deep")
        self.spend(len(value) + (sum(map(len, value)) // CHARACTERS_A_STEP if isinstance(value, dict) else 0))
        for item in value.values() if isinstance(value, dict) else value:
            self.spend_on_all_of(item, depth + 1)
        return None


def _weight(value: Any) -> int:
    return len(value if isinstance(value, str) else str(value)) // CHARACTERS_A_STEP
