"""Has this process run the calls that it submits, also where they would go to a worker."""

import threading
from contextlib import contextmanager

from django.conf import settings

_USUAL = settings.REACH_INLINE
_lock, _inside = threading.Lock(), []


@contextmanager
def calls_run_here():
    """Safe on several threads at once, where `override_settings` would leave the settings broken."""
    with _lock:
        _inside.append(True)
        settings.REACH_INLINE = True
    try:
        yield
    finally:
        with _lock:
            _inside.pop()
            settings.REACH_INLINE = bool(_inside) or _USUAL
