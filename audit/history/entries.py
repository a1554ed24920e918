"""Writes history entries. Each has a MAC over all that it says, and over where the chain ended when it was made."""

import hmac
from collections.abc import Collection
from datetime import UTC
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from django.conf import settings
from django.db import IntegrityError
from django.utils import timezone

from audit.models import ChainHead, Entry
from reach_base import exact_json
from reach_base.encryption import random_bytes
from reach_base.ids import new_id
from reach_base.redaction.summaries import Summariser
from reach_base.store import statements
from reach_base.store.keyring import SigningKey, SigningKeys, keyring

# Links are keyed, so nobody can search for one that starts the same.
LINK_START = 16

# Enough to see what was asked and answered. The whole payload is kept encrypted with the call.
SUMMARY_BYTES = 2048

# Part of the stored format: a change here makes every existing MAC wrong.
_signed_fields = attrgetter(
    *("uid", "kind", "actor", "agent", "capability", "capability_version", "service", "credential"),
    *("status", "code", "task_id", "request_id", "trace_id", "conversation_id", "inference_id"),
    *("duration_ms", "attempts", "approvers", "personal_digest", "anchor"),
)
PERSONAL_FIELDS = ("user", "subject", "detail", "summary")
_personal_data_of = attrgetter("uid", "salt", *PERSONAL_FIELDS)
_KEY_IS_CURRENT = "EXISTS (SELECT 1 FROM audit_datakey WHERE id = %s AND last_position IS NULL)"


class Anchor(NamedTuple):
    """Where the chain ended as an entry's process last saw it. The entry's MAC covers this.

    An old head is still a signed one, so whoever puts it back can have the sealer link the later entries again, in any
    order. Their anchors then name links that the new chain does not have.
    """

    chain_id: str
    position: int
    link_start: str

    @staticmethod
    @lru_cache
    def parse(text: str) -> "Anchor":
        chain_id, position, link_start = text.split(":")
        return Anchor(chain_id, int(position), link_start)


class LastSeen:
    """The anchor that this process gives its new entries."""

    anchor = ":0:"

    def note(self, head: ChainHead) -> None:
        self.anchor = f"{head.chain_id}:{head.position}:{head.link[:LINK_START]}"


last_seen = LastSeen()


def prepare(
    kind: Entry.Kind, *, summary: dict[str, Any] | None = None, hidden: Collection[tuple[str, str]] = (), **fields: Any
) -> Entry:
    """Make a redacted, signed entry without storing it, so that the work is done before a transaction opens.

    `hidden` is what `hide_fields` took out of the parameters, which the rest of the summary must not echo.
    """
    summarise = Summariser(settings.REACH_REDACT, hidden)
    shown = {name: _summarised(summarise, value) for name, value in (summary or {}).items()}
    own = {"uid": new_id(), "salt": random_bytes(16).hex(), "at": timezone.now(), "kind": kind.value, "summary": shown}
    entry = statements.new(Entry, **own, **fields)
    # What is signed must be what will be read back, and the number `-0e0`, for one, comes back as `0`.
    stored = exact_json.dumps([entry.approvers, entry.detail, entry.summary])
    entry.approvers, entry.detail, entry.summary = exact_json.loads(stored)
    entry.anchor = last_seen.anchor
    _sign(entry)
    return entry


def inserting(entry: Entry) -> statements.Statement:
    """The statement that stores a prepared entry. It signs again after a rotation, or the entry would seem forged."""

    def sign_again() -> None:
        keyring.refresh()
        _sign(entry)
        if not statements.inserting(entry, _KEY_IS_CURRENT, entry.signing_key_id).execute():
            raise IntegrityError("The history's signing key is no longer in the database.")

    return statements.inserting(entry, _KEY_IS_CURRENT, entry.signing_key_id, otherwise=sign_again)


def insert(entry: Entry) -> None:
    inserting(entry).execute()


def record(kind: Entry.Kind, **fields: Any) -> None:
    """Write an entry. Call this inside the transaction of the change it describes, so both happen or neither does."""
    insert(prepare(kind, **fields))


def prepare_change(actor: str, subject: str, before: Any, after: Any) -> Entry:
    status = "created" if before is None else "deleted" if after is None else "changed"
    detail = {"before": before, "after": after}
    return prepare(Entry.Kind.CHANGE, actor=actor, subject=subject, status=status, detail=detail)


def record_change(actor: str, subject: str, before: Any, after: Any) -> None:
    """Write the entry of a change of configuration."""
    insert(prepare_change(actor, subject, before, after))


def is_authentic(entry: Entry, keys: SigningKeys | None = None) -> bool:
    """Whether an entry's MACs are right. Give the `keys` from when it was read, if a rotation may have come since."""
    keys = keys or keyring.signing_keys
    key = keys.at(entry.position)
    if not same_mac(_mac(entry, key), entry.mac):
        return False
    if entry.erasure_mac:
        return same_mac(erasure_mac(entry, keys.current), entry.erasure_mac)
    return same_mac(_personal_digest(entry, key), entry.personal_digest)


def erasure_mac(entry: Entry, key: SigningKey) -> str:
    """The MAC over what an erasure has left of an entry's personal fields."""
    return key.sign("entry after erasure", _personal_data(entry))


def same_mac(expected: str, stored: str) -> bool:
    return hmac.compare_digest(expected.encode(), str(stored).encode())


def _summarised(summarise: Summariser, value: Any) -> Any:
    shown, omitted = summarise(value, SUMMARY_BYTES)
    return {"shortened": shown, "omitted": omitted} if omitted else shown


def _sign(entry: Entry) -> None:
    key = keyring.signing_keys.current
    entry.signing_key_id, entry.personal_digest = key.id, _personal_digest(entry, key)
    entry.mac = _mac(entry, key)


def _personal_digest(entry: Entry, key: SigningKey) -> str:
    return key.sign("entry personal data", _personal_data(entry))


def _personal_data(entry: Entry) -> bytes:
    return exact_json.dumps(list(_personal_data_of(entry)))


def _mac(entry: Entry, key: SigningKey) -> str:
    signed = [entry.at.astimezone(UTC).isoformat(), *_signed_fields(entry)]
    if entry.accepted_at:
        signed.append(entry.accepted_at.astimezone(UTC).isoformat())
    return key.sign("entry", exact_json.dumps(signed))
