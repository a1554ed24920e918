"""Restores a backup, or finishes a restore that was made with other tools. Either is all or nothing."""

from pathlib import Path

from django.core.management import CommandError
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Max
from django.utils import timezone

from audit.history.chain import open_history
from audit.history.reading import LATEST
from audit.models import Entry
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups import archive
from reach_site.backups.contents import Contents
from reach_site.backups.loading import load, require_master_keys
from reach_site.backups.reading import master_key_ids
from reach_site.backups.safeguards import Restored, make_safe
from reach_site.store import changing_schema, place, setting_up


def checked_backup(path: Path) -> Contents:
    """Touches no store."""
    contents = archive.read(path)
    schema.require_usable(contents.schema, "backup")
    require_master_keys(contents, "The backup")
    return contents


def restore(path: Path, revoke_keys: bool) -> Restored:
    contents = checked_backup(path)
    with setting_up(), changing_schema("restore"):
        load(contents)
        return make_safe(contents.made_at, revoke_keys)


def restore_in_place(revoke_keys: bool) -> Restored:
    with setting_up(), changing_schema("restore"):
        if not master_key_ids(connection):
            raise CommandError(f"There is no store {place()}. Put it back first, or name a file from `reach backup`.")
        MigrationRecorder(connection).record_unapplied(*schema.MOVED)
        schema.require_usable(schema.applied())
        schema.upgrade()
        open_history()
        last_entry = Entry.objects.filter(at__lt=LATEST).aggregate(at=Max("at"))["at"]
        return make_safe(timestamp(last_entry or timezone.now()), revoke_keys)
