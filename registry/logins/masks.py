"""Remembers a credential's latest secrets and tokens, so that an echo of one that was just replaced is masked."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from reach_base.redaction import Scrubber

# The stored secret, the token in use, and those before them. An attempt adds its own again if it outlasts these.
GENERATIONS = 6


class RecentSecrets:
    def __init__(self) -> None:
        self._generations: deque[frozenset[str]] = deque(maxlen=GENERATIONS)
        self._scrubber: Scrubber | None = None
        self._lock = threading.Lock()

    def remember(self, secrets: Iterable[str]) -> None:
        generation = frozenset(secrets)
        with self._lock:
            if generation not in self._generations:
                self._generations.append(generation)
                self._scrubber = None

    def scrub(self, value: Any) -> Any:
        with self._lock:
            # The first is the stored secret, which the service's own scrubber masks.
            if len(self._generations) < 2:
                return value
            scrubber = self._scrubber = self._scrubber or Scrubber(frozenset().union(*self._generations))
        return scrubber(value)
