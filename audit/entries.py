"""Writes history entries, each with a MAC over everything it says."""

import hmac
import secrets
from collections.abc import Collection
from datetime import UTC
from typing import Any

from django.conf import settings
from django.utils import timezone

from audit import rows
from audit.anchors import last_seen
from audit.keyring import keyring
from audit.models import Entry
from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.summaries import Summariser

# Enough to see what was asked and answered. The whole payload is kept encrypted with the call.
SUMMARY_BYTES = 2048

# Part of the stored format: a change here makes every existing MAC wrong.
_SIGNED_FIELDS = (
    *("uid", "kind", "actor", "agent", "capability", "capability_version", "service", "credential"),
    *("status", "code", "task_id", "request_id", "trace_id", "conversation_id", "inference_id"),
    *("duration_ms", "attempts", "approvers", "personal_digest", "anchor"),
)
PERSONAL_FIELDS = ("user", "subject", "detail", "summary")


def prepare(
    kind: Entry.Kind, *, summary: dict[str, Any] | None = None, hidden: Collection[tuple[str, str]] = (), **fields: Any
) -> Entry:
    """A signed entry, for callers that want the work done before they open their transaction.

    `hidden` is what `hide_fields` took out of the parameters, which the rest of the summary must not echo.
    """
    summarise = Summariser(settings.REACH_REDACT, hidden)
    shown = {name: _summarised(summarise, value) for name, value in (summary or {}).items()}
    own = {"uid": new_id(), "salt": secrets.token_hex(16), "at": timezone.now(), "kind": kind.value, "summary": shown}
    entry = rows.new(Entry, **own, **fields)
    # What is signed must be what will be read back, and the number `-0e0`, for one, comes back as `0`.
    stored = exact_json.dumps([entry.approvers, entry.detail, entry.summary])
    entry.approvers, entry.detail, entry.summary = exact_json.loads(stored)
    entry.anchor = last_seen.anchor
    entry.personal_digest = _personal_digest(entry)
    entry.mac = _mac(entry)
    return entry


def record(kind: Entry.Kind, **fields: Any) -> None:
    """Call this inside the transaction of the change it describes, so both happen or neither does."""
    rows.insert(prepare(kind, **fields))


def record_change(actor: str, subject: str, before: Any, after: Any) -> None:
    status = "created" if before is None else "deleted" if after is None else "changed"
    detail = {"before": before, "after": after}
    record(Entry.Kind.CHANGE, actor=actor, subject=subject, status=status, detail=detail)


def is_authentic(entry: Entry) -> bool:
    if entry.erasure_mac:
        return same_mac(_mac(entry), entry.mac) and same_mac(erasure_mac(entry), entry.erasure_mac)
    return same_mac(_mac(entry), entry.mac) and same_mac(_personal_digest(entry), entry.personal_digest)


def erasure_mac(entry: Entry) -> str:
    return keyring.digest("entry after erasure", _personal_data(entry))


def same_mac(expected: str, stored: str) -> bool:
    return hmac.compare_digest(expected.encode(), str(stored).encode())


def _summarised(summarise: Summariser, value: Any) -> Any:
    shown, omitted = summarise(value, SUMMARY_BYTES)
    return {"shortened": shown, "omitted": omitted} if omitted else shown


def _personal_digest(entry: Entry) -> str:
    return keyring.digest("entry personal data", _personal_data(entry))


def _personal_data(entry: Entry) -> bytes:
    return exact_json.dumps([entry.uid, entry.salt, *(getattr(entry, name) for name in PERSONAL_FIELDS)])


def _mac(entry: Entry) -> str:
    signed = [entry.at.astimezone(UTC).isoformat(), *(getattr(entry, name) for name in _SIGNED_FIELDS)]
    return keyring.digest("entry", exact_json.dumps(signed))
