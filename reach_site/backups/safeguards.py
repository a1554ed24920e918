"""Makes a restored store safe to start, and tells the operator what is left to check."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from django.conf import settings
from django.contrib.sessions.models import Session

from audit.alerts import outbox, raise_alert
from audit.history import chain, checkpoints
from audit.history.entries import record_change
from audit.models import Alert
from reach_base.ids import new_id
from registry.access.keys import revoke_key
from registry.accounts.sessions import end_logins
from registry.models import Credential, Key, Pause, Person
from registry.pauses import pause
from registry.roles import Author
from registry.version import changing_registry
from routing.calls.recovery.restore import end_what_may_have_run
from routing.workflows.schedules.controls import skip_passed_ticks


@dataclass(frozen=True)
class Restored:
    """What a restore found and did."""

    # What happened after this time is lost.
    as_of: str
    last_sealed_entry: int
    # Whether REACH_CHECKPOINT_FILE knows of entries that the store does not have.
    behind_checkpoints: bool
    waiting_messages: int
    unknown_calls: int
    skipped_schedules: list[str]
    revoked_keys: int
    # Their refresh tokens may have been spent since.
    refreshing_credentials: list[str]


def make_safe(as_of: str, revoke_keys: bool) -> Restored:
    """Pause writes, end logins, and settle whatever may have run since the backup.

    Call it in the transaction of the restore, so that the store never exists without these safeguards.
    """
    author = Author.host()
    with changing_registry():
        pause(author, Pause.Scope.WRITES, reason=f"Restored to {as_of}. Check what was done since, then resume.")
        _end_all_logins()
        refreshing = Credential.objects.filter(tokens__refreshes=True).distinct().order_by("name")
        restored = Restored(
            as_of,
            last_sealed_entry=chain.current_head().position,
            behind_checkpoints=_is_behind_checkpoints(),
            waiting_messages=outbox.waiting().count(),
            unknown_calls=end_what_may_have_run(author.name),
            skipped_schedules=skip_passed_ticks(),
            revoked_keys=_revoke_all_keys(author) if revoke_keys else 0,
            refreshing_credentials=list(refreshing.values_list("name", flat=True)),
        )
        record_change(author.name, "restore", None, asdict(restored))
        message = f"The store was restored to {as_of}, and knows nothing of what was done since. Writes were paused."
        raise_alert("restored", Alert.Severity.CRITICAL, message, key=new_id())
    return restored


def _end_all_logins() -> None:
    """End every session and password link. One that was ended or used since the backup would work again."""
    Session.objects.all().delete()
    for person in Person.objects.all():
        end_logins(person)


def _revoke_all_keys(author: Author) -> int:
    keys = list(Key.objects.filter(revoked_at=None))
    for key in keys:
        revoke_key(author, key)
    return len(keys)


def _is_behind_checkpoints() -> bool:
    """Whether the checkpoint file knows of lost history. It is the evidence of that, so it is only read."""
    if (path := settings.REACH_CHECKPOINT_FILE) is None:
        return False
    try:
        return any(faults for _, faults in checkpoints.compare_with_file(path))
    except OSError:  # It may have been lost with the store, and must not stand in the way of the restore.
        return False


def checklist(restored: Restored) -> str:
    """What the operator is told after a restore."""
    return "\n".join(
        [
            f"Restored to {restored.as_of}. All writes are paused, and everyone is logged out.",
            f"Unfinished writes that are now unknown: {restored.unknown_calls}.",
            "\nBefore `reach resume --writes`:",
            *(f"{number}. {step}" for number, step in enumerate(_steps(restored), 1)),
        ]
    )


def _steps(restored: Restored) -> Iterator[str]:
    yield "Make sure that the installation this came from is stopped, and stays so."
    if restored.behind_checkpoints:
        yield (
            f"{settings.REACH_CHECKPOINT_FILE} knows of history that this store lacks. Move it aside, and keep it "
            "as the record of that: until then it raises alerts and gets no new checkpoints."
        )
    yield "Run `reach audit verify` and `reach doctor`."
    yield (
        "Reads are not paused, so before you let others reach the server, do again what was done since: apply your "
        "manifests, revoke keys and grants, disable people, change passwords, pause, and erase users."
    )
    if restored.revoked_keys:
        yield f"Hand out new keys with `reach key`. Keys revoked: {restored.revoked_keys}."
    if restored.unknown_calls:
        yield "Look each unknown write up in its service, and resolve it under Unresolved calls in the console."
    yield (
        "Request ids that were used since are forgotten, and a repeat of one would be carried out again. Find the "
        "later writes in your services' records, and refuse their ids with `reach retire AGENT REQUEST_ID...`. "
        "`reach audit export --kind refusal` shows what agents are repeating."
    )
    if restored.skipped_schedules:
        yield f"Run by hand what these schedules really missed: {', '.join(restored.skipped_schedules)}."
    if restored.refreshing_credentials:
        yield f"Give these a new refresh token if theirs has rotated: {', '.join(restored.refreshing_credentials)}."
    if restored.waiting_messages:
        yield f"Callbacks and notifications that may arrive again, under the same ids: {restored.waiting_messages}."
