"""Finds a secret that a service echoes inside a file, in the spellings that `Scrubber` knows."""

import base64
import re
from collections.abc import Iterable

from reach_base.redaction.secrets import Scrubber

# A shorter secret turns up in binary data by chance.
MIN_LENGTH = 6
# No spelling of a secret is more than this many times as long as the secret.
_LONGEST_ESCAPE = 32


class EchoFinder:
    """Is shown the pieces of one file, in order."""

    def __init__(self, secrets: Iterable[str]) -> None:
        sought = {secret for secret in secrets if len(secret) >= MIN_LENGTH}
        self._sought = [(_traces(secret), Scrubber([secret])) for secret in sought]
        self._overlap = _LONGEST_ESCAPE * max(map(len, sought), default=0)
        self._tail = b""

    def finds(self, piece: bytes) -> bool:
        if not self._sought:
            return False
        data = self._tail + piece
        self._tail = data[-self._overlap :]
        # A scrubber is many times slower than a search for bytes, so it looks only where it may find something.
        likely = [scrub for traces, scrub in self._sought if any(trace in data for trace in traces)]
        text = data.decode("utf-8", "replace") if likely else ""
        return any(scrub(text) != text for scrub in likely)


def _traces(secret: str) -> list[bytes]:
    """Runs of letters and digits, which no escape changes. Each spelling of the secret has one of them."""
    raw = secret.encode()
    encoded = [base64.b64encode(raw[start:][: (len(raw) - start) // 3 * 3]) for start in range(3)]
    plain, *others = (max(re.split(rb"[^A-Za-z0-9]+", text), key=len) for text in (raw, *encoded))
    return [plain, "\x00".join(plain.decode()).encode(), *others]
