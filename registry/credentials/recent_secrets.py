"""Remembers a credential's latest secrets and tokens, so that an echo of one that was just replaced is masked."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from reach_base.redaction.secrets import Scrubber

# Those used last are kept. An attempt adds its own again when it ends, however long it took.
GENERATIONS = 6


class RecentSecrets:
    def __init__(self) -> None:
        self._generations: deque[frozenset[str]] = deque(maxlen=GENERATIONS)
        self._scrubber: Scrubber | None = None
        self._lock = threading.Lock()

    def remember(self, secrets: Iterable[str]) -> None:
        generation = frozenset(secrets)
        with self._lock:
            if generation in self._generations:
                self._generations.remove(generation)
            else:
                self._scrubber = None
            self._generations.append(generation)

    def scrub(self, value: Any) -> Any:
        with self._lock:
            # A lone one is the stored secret, which the service's own scrubber masks.
            if len(self._generations) < 2:
                return value
            scrubber = self._scrubber = self._scrubber or Scrubber(frozenset().union(*self._generations))
        return scrubber(value)
