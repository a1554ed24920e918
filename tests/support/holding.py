"""An answer that waits until the test lets it go, for catching a call in flight."""

import threading

from tests.support.http_service import Answer
from tests.support.programs import wait_until


class Held:
    def __init__(self, answer=None):
        self._answer = answer or Answer(json={"ok": True})
        self._released = threading.Event()
        self.arrivals = []

    def __call__(self, request):
        self.arrivals.append(request)
        self._released.wait(60)
        return self._answer

    def wait_for(self, count=1):
        wait_until(lambda: len(self.arrivals) >= count, what=f"{count} requests to arrive")

    def release(self):
        self._released.set()
