"""`reach doctor`: checks the store, the processes, search and each service."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from functools import cache, partial
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from audit.models import DataKey
from reach_base.encryption import DecryptionFailed
from reach_base.store import master_keys
from reach_base.store.disk_space import has_disk_space
from reach_site.management.base import ReachCommand
from registry.access.people import has_admin
from registry.adapters.errors import AdapterError, AuthenticationRefused
from registry.alerts import has_expired
from registry.manifests.kinds import KINDS
from registry.models import Credential, Pause
from registry.snapshot import CredentialEntry, ServiceEntry, Snapshot, current_snapshot
from routing.api.rest.monitoring import broker_works
from routing.calls.models import Call
from routing.calls.recovery.processes import live_processes
from routing.calls.states import Status
from routing.calls.visibility import unresolved
from routing.resilience import logins, probes
from routing.search import llm
from routing.search.ranking.encoders import EncoderFailed, NotDownloaded, is_wanted, load_encoder

PROBES_AT_ONCE = 16
RECENT_CALLS = 10_000


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        problems = 0
        for verdict, text in findings():
            self.say(f"{verdict:<8}{text}")
            problems += verdict == Verdict.PROBLEM
        if problems:
            raise CommandError(f"Problems found: {problems}.")


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"
    PROBLEM = "PROBLEM"


Finding = tuple[Verdict, str]


def findings() -> Iterator[Finding]:
    yield from _store()
    yield from _processes()
    yield from _search()
    if not has_admin():
        yield Verdict.NOTE, "There is no admin. Create one with `reach user NAME --role admin`."
    if not settings.REACH_PUBLIC_URL:
        yield Verdict.NOTE, "REACH_PUBLIC_URL is not set, so the console answers only to localhost."
    elif not settings.SESSION_COOKIE_SECURE:
        yield Verdict.NOTE, "REACH_PUBLIC_URL is not https, so keys and passwords travel in clear."
    yield from ((Verdict.NOTE, f"The {text}.") for kind in KINDS.values() for text in kind.warnings())
    if expired := [row.name for row in Credential.objects.select_related("service") if has_expired(row)]:
        yield Verdict.PROBLEM, f"Replace the expired secret or certificate of {', '.join(expired)}."
    yield from ((Verdict.NOTE, f"Paused: {pause}. `reach resume` lifts that.") for pause in Pause.objects.all())
    if unknown := unresolved(Call.objects.all()).count():
        yield Verdict.NOTE, f"Calls that are unknown or left effects, waiting for a person: {unknown}."
    snapshot = current_snapshot()
    services = [service for service in snapshot.services.values() if service.enabled]
    with ThreadPoolExecutor(PROBES_AT_ONCE) as threads:
        yield from threads.map(partial(_service, snapshot, _refused_credentials()), services)


def _store() -> Iterator[Finding]:
    where = "PostgreSQL" if settings.REACH_CLUSTER else f"embedded, in {settings.REACH_HOME}"
    yield Verdict.OK, f"The store is up to date ({where})."
    if not has_disk_space():
        yield Verdict.PROBLEM, "The store's disk is full, and a call that cannot be recorded is refused. Make room."
    in_use = DataKey.objects.latest("pk").master_key_id
    yield Verdict.OK, f"Master key {in_use} from {master_keys.source()} opens it."
    if master_keys.load()[0].id != in_use:
        yield Verdict.NOTE, "The first master key is not in use yet. `reach rotate-keys` moves to it."
    if not settings.REACH_MASTER_KEYS and master_keys.key_file().stat().st_mode & 0o077:
        yield Verdict.PROBLEM, f"Other users can read {master_keys.key_file()}. Run chmod 600 on it."


def _processes() -> Iterator[Finding]:
    roles = list(live_processes().values_list("role", flat=True))
    yield ((Verdict.OK, "A server is running.") if "server" in roles else (Verdict.NOTE, "No server is running."))
    if not settings.REACH_CLUSTER:
        return
    if broker_works():
        yield Verdict.OK, "Redis answers."
    else:
        yield Verdict.PROBLEM, "Redis does not answer, or takes no writes."
    if "worker" in roles:
        yield Verdict.OK, f"Workers running: {roles.count('worker')}."
    else:
        verdict = Verdict.PROBLEM if "server" in roles else Verdict.NOTE
        yield verdict, "No worker is running, so queued calls would wait. Start `reach worker`."


def _search() -> Iterator[Finding]:
    model = settings.REACH_ENCODER
    if not is_wanted():
        yield Verdict.NOTE, "Search is lexical, since REACH_ENCODER is none."
    else:
        try:
            load_encoder(may_download=False)
            yield Verdict.OK, f"Search uses words and the model {model}."
        except EncoderFailed as error:
            verdict = Verdict.NOTE if isinstance(error, NotDownloaded) else Verdict.PROBLEM
            yield verdict, f"Search is lexical, because the model {model} cannot be used: {error}."
    if llm.is_set():
        try:
            llm.check()
            yield Verdict.OK, f"The language model {settings.REACH_LLM_MODEL} answers."
        except llm.NoAnswer as error:
            yield Verdict.PROBLEM, f"The language model {settings.REACH_LLM_MODEL} cannot be used: {error}."


def _service(snapshot: Snapshot, refused: set[str], service: ServiceEntry) -> Finding:
    # A stale secret must not go to the new address, even in a probe.
    if broken := [credential.name for credential in service.credentials if credential.problem]:
        return (Verdict.PROBLEM, f"Service {service.name} needs the secret of {', '.join(broken)} entered again.")
    credentials: list[CredentialEntry | None] = [*service.credentials] or [None]
    guarded_paths = cache(partial(logins.guarded_paths, snapshot, service))
    untested = []
    for credential in credentials:
        try:
            probes.probe_service(service, credential)
            if credential and not logins.accepts(service, credential, guarded_paths()):
                untested.append(credential.name)
        except AdapterError as error:
            cause = service.scrub(service.scrub_recent(str(error), credential))
            if credential and logins.is_refusal(error):
                return Verdict.PROBLEM, f"Service {service.name} refuses the login of {credential.name}: {cause}"
            return Verdict.PROBLEM, f"Service {service.name}: {cause}"
    if failing := [name for name in untested if name in refused]:
        return Verdict.PROBLEM, f"Service {service.name} refused the login of {', '.join(failing)} in its last call."
    if service.credentials and not untested:
        return Verdict.OK, f"Service {service.name} answers. It accepts the login."
    if untested and service.adapter.name == "http":
        return Verdict.OK, f"Service {service.name} answers. No read without parameters could test the login."
    return Verdict.OK, f"Service {service.name} answers."


def _refused_credentials() -> set[str]:
    """Name the credentials whose last call was turned away, and which have not been edited since."""
    recent = Call.objects.order_by("-pk").values_list("credential", "pk", "status", "finished_at")[:RECENT_CALLS]
    edited = {row.name: max(row.updated_at, row.secret_set_at or row.updated_at) for row in Credential.objects.all()}
    last = {
        name: (task_id, status)
        for name, task_id, status, finished_at in reversed(list(recent))
        if name in edited and finished_at and finished_at > edited[name]
    }
    refused = set()
    for call in Call.objects.filter(pk__in=[task_id for task_id, status in last.values() if status == Status.FAILED]):
        with suppress(DecryptionFailed):
            if call.outcome["error"]["code"] == AuthenticationRefused.code:
                refused.add(call.credential)
    return refused
