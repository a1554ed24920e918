"""Connects to services in the background: once at start, and then at intervals to check their health. Never writes."""

import logging
import random
import threading
import time
from collections.abc import Callable
from functools import partial

from reach_base.deadline import Deadline, Overrun
from reach_base.store.statements import release_connection
from registry.adapters.base import Login
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoAnswer, NoLogin, Throttled
from registry.models import Credential, Service
from registry.snapshot import CredentialEntry, ServiceEntry, Snapshot, current_snapshot
from routing.resilience.health import monitor_of
from routing.resilience.shared_state import with_state

logger = logging.getLogger(__name__)

TICK_SECONDS = 1
DEFAULT_INTERVAL = 30
PROBE_SECONDS = 5
TOKEN_SECONDS = 15
# At 5 s each, this many keep up with 380 services that all hang.
AT_ONCE = 64

_threads = threading.Semaphore(AT_ONCE)
_due_at: dict[str, float] = {}
_busy: set[str] = set()


def probe_service(
    service: ServiceEntry, credential: CredentialEntry | None, *, connect_only: bool = False, path: str | None = None
) -> float:
    """Probe a service, and return the seconds that it took. Raises an `AdapterError`, whose text is not yet masked."""
    source = credential.source if credential else None
    adapter, path = service.adapter, path or (service.health_check or {}).get("path")
    for may_renew in (True, False):
        prepared = source.obtain(Deadline.after(TOKEN_SECONDS)) if source else None
        release_connection()
        login: Login | None = prepared.login if prepared else None
        started, deadline = time.monotonic(), Deadline.after(PROBE_SECONDS)
        try:
            deadline.run(
                partial(adapter.connect if connect_only else partial(adapter.probe, path=path), login, deadline)
            )
            break
        except Overrun:
            raise NoAnswer("no answer in time", code="timeout") from None
        except AuthenticationRefused:
            if not (may_renew and source and prepared and prepared.token):
                raise
            source.discard(prepared)
    return time.monotonic() - started


def warm_up() -> None:
    """Open a connection to each service and fetch its token, so that the first call waits for neither."""
    for service in _reachable(current_snapshot()):
        _threads.acquire()
        _in_background(service, partial(_observe, service, connect_only=True))


def probe_due() -> None:
    """Start a probe of each service whose interval has passed. A periodic job."""
    now, services = time.monotonic(), _reachable(current_snapshot())
    for identity in _due_at.keys() - {service.identity for service in services}:
        del _due_at[identity]
    # The longest overdue first, so that when not all can be probed in time it is not always the same that wait.
    for service in sorted(services, key=lambda each: _due_at.get(each.identity, now)):
        interval = int((service.health_check or {}).get("interval_sec", DEFAULT_INTERVAL))
        # The first is spread out, so that many services are not all probed in one second.
        due = _due_at.get(service.identity) or now + interval * random.uniform(0.5, 1)
        _due_at[service.identity] = min(due, now + interval)
        if due <= now and service.identity not in _busy and _thread_by(now + TICK_SECONDS):
            _due_at[service.identity] = now + interval
            _in_background(service, partial(_probe_once_for_all, service, interval))


def _thread_by(moment: float) -> bool:
    return _threads.acquire(timeout=max(0, moment - time.monotonic()))


def _reachable(snapshot: Snapshot) -> list[ServiceEntry]:
    return [
        each
        for each in snapshot.services.values()
        # A driver that this process lacks says nothing of the service's health.
        if each.enabled and ("service", each.name) not in snapshot.pauses and not each.adapter.unavailable
    ]


def _in_background(service: ServiceEntry, work: Callable[[], None]) -> None:
    """Run the work on a new thread. The caller has acquired `_threads`, which is released at the end."""

    def run() -> None:
        try:
            work()
        except Exception as error:  # Its text may quote a secret.
            logger.error("The probe of %s failed unexpectedly: %s", service.name, type(error).__name__)
        finally:
            release_connection()
            _busy.discard(service.identity)
            _threads.release()

    _busy.add(service.identity)
    threading.Thread(target=run, name="probe", daemon=True).start()


def _probe_once_for_all(service: ServiceEntry, interval: int) -> None:
    """Probe the service, unless another process of the cluster has done so in this interval."""
    now = time.time()

    def claim(last: float | None) -> float:
        return last if last and now - last < 0.9 * interval else now

    if with_state(lambda state: state.update(f"probed:{service.identity}", claim, 2 * interval)) == now:
        # Without a health check, no request is sent that nobody has asked for.
        _observe(service, connect_only=service.health_check is None)


def _observe(service: ServiceEntry, connect_only: bool) -> None:
    credential, started = _probe_credential(service), time.monotonic()
    if credential and credential.problem:
        return
    try:
        seconds = probe_service(service, credential, connect_only=connect_only)
    except (AuthenticationRefused, NoLogin, Throttled):
        return  # As for calls, these say nothing of the service's health.
    except AdapterError:
        monitor_of(service).observe(time.monotonic() - started, failed=True, probe=True)
    else:
        # Taking a connection does not show that a service works.
        if not connect_only:
            monitor_of(service).observe(seconds, failed=False, probe=True)


def _probe_credential(service: ServiceEntry) -> CredentialEntry | None:
    """Choose the least privileged shared credential. One that is mapped to someone is for their calls alone."""
    shared = service.credentials if service.credentials_by == Service.CredentialsBy.SHARED else []
    return min(shared, key=lambda credential: credential.access != Credential.Access.READ, default=None)
