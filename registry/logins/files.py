"""Secrets that live in a file, which another system rotates."""

import threading
import time
from pathlib import Path

from reach_base.event_loop import will_block

MAX_BYTES = 65536
# However many calls there are, a file is read no more often than this.
FRESH_SECONDS = 0.5
# A rotation may leave the file missing or empty for a moment. Past this, it was taken away on purpose.
GRACE_SECONDS = 10


class Unreadable(Exception):
    """The message follows the file's name."""


def read_secret_file(path: str) -> str:
    try:
        # Opening a pipe would block.
        if not Path(path).is_file():
            raise Unreadable("does not exist, or is not a regular file")
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Unreadable(f"is larger than {MAX_BYTES} bytes")
        secret = content.decode("utf-8-sig").strip("\r\n")
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise Unreadable("is not UTF-8 text") from None
    if not secret:
        raise Unreadable("is empty")
    return secret


class SecretFile:
    """Opened by its path each time, so a swapped symlink is followed like any other change."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.problem = ""
        self._secret = ""
        self._read_at = float("-inf")
        self._unreadable_since = 0.0
        self._lock = threading.Lock()

    def secret(self, *, fresh: bool = False) -> str:
        """Empty when there is none to use, and `problem` then says why."""
        if fresh or self._lock.locked() or time.monotonic() - self._read_at >= FRESH_SECONDS:
            will_block()
        with self._lock:
            now = time.monotonic()
            if fresh or now - self._read_at >= FRESH_SECONDS:
                self._read_at = now
                try:
                    self._secret, self.problem = read_secret_file(self.path), ""
                except Unreadable as error:
                    if not self.problem:
                        self._unreadable_since = now
                    self.problem = str(error)
            return "" if self.unreadable_seconds() > GRACE_SECONDS else self._secret

    def unreadable_seconds(self) -> float:
        return time.monotonic() - self._unreadable_since if self.problem else 0.0
