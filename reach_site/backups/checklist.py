"""What an operator is told after a restore."""

from collections.abc import Iterator

from django.conf import settings

from reach_site.backups.safeguards import Restored


def checklist(restored: Restored) -> str:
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
