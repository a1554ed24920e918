"""Keeps an uploaded file or its preview between pages, encrypted and for one person, as it may hold secrets."""

import zlib
from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.store.keyring import keyring
from registry.importers import Candidate, Preview, Source, Standing
from registry.importers.candidates import Conflict
from registry.models import HeldUpload, Person

# Long enough to read through a thousand operations.
KEPT_FOR = timedelta(hours=1)
MAX_PER_PERSON = 5


def store_file(person: Person, source: Source) -> UUID:
    return _store(person, "file", exact_json.dumps(source.name) + b"\n" + source.data)


def load_file(person: Person, token: UUID) -> Source | None:
    if (data := _load(person, "file", token)) is None:
        return None
    name, _, content = data.partition(b"\n")
    return Source(content, exact_json.loads(name))


def store_preview(person: Person, preview: Preview, team: str) -> UUID:
    """Store the preview rather than its source, so that what was shown is what gets imported."""
    candidates = [vars(one) | {"conflicts": list(map(vars, one.conflicts))} for one in preview.candidates]
    return _store(person, "preview", exact_json.dumps([vars(preview) | {"candidates": candidates}, team]))


def load_preview(person: Person, token: UUID) -> tuple[Preview, str] | None:
    """Return a stored preview, and the team that a new service will belong to."""
    if (data := _load(person, "preview", token)) is None:
        return None
    fields, team = exact_json.loads(data)
    for one in fields["candidates"]:
        one.update(standing=Standing(one["standing"]), conflicts=[Conflict(**each) for each in one["conflicts"]])
    return Preview(**fields | {"candidates": [Candidate(**one) for one in fields["candidates"]]}), team


def discard(person: Person, token: UUID) -> None:
    HeldUpload.objects.filter(person=person, pk=token).delete()


def prune_uploads() -> None:
    HeldUpload.objects.filter(expires_at__lte=timezone.now()).delete()


def _store(person: Person, use: str, data: bytes) -> UUID:
    row = HeldUpload(person=person, expires_at=timezone.now() + KEPT_FOR)
    row.sealed = keyring.encrypt(zlib.compress(data, 1), _binding(row, use))
    row.save(force_insert=True)
    newest = HeldUpload.objects.filter(person=person).order_by("-expires_at").values_list("pk", flat=True)
    HeldUpload.objects.filter(pk__in=list(newest[MAX_PER_PERSON:])).delete()
    return row.pk


def _load(person: Person, use: str, token: UUID) -> bytes | None:
    row = HeldUpload.objects.filter(person=person, pk=token, expires_at__gt=timezone.now()).first()
    try:
        return zlib.decompress(keyring.decrypt(row.sealed, _binding(row, use))) if row else None
    except DecryptionFailed:
        return None


def _binding(row: HeldUpload, use: str) -> str:
    return f"import {use}:{row.pk}:{row.person_id}"
