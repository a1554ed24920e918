"""Spreads a server's work on the history over time.

On SQLite, calls wait for the write lock while a batch is sealed or followed. Done all at once, a second's entries
would hold up one call for as long as five others take.
"""

import threading
import time

# Between the starts of two batches. A call then meets at most one, and 1,600 entries a second can still be done.
SPACING_SECONDS = 0.03
# Fewer than this are not worth a transaction, and more are taken only as needed to be done in this many batches.
SMALLEST_BATCH = 20
BATCHES = 4

_next_turn = 0.0
_lock = threading.Lock()


def batch_size(waiting: int, largest: int) -> int:
    return min(largest, max(SMALLEST_BATCH, -(-waiting // BATCHES)))


def wait_for_turn() -> None:
    global _next_turn
    with _lock:
        now = time.monotonic()
        turn = max(now, _next_turn)
        _next_turn = turn + SPACING_SECONDS
    time.sleep(turn - now)
