"""What a backup file holds, and what is refused, tried in this process on the tests' own store."""

import gzip
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db import connection, transaction
from django.test import override_settings

from audit.models import Verification
from reach_base.encryption import MasterKey
from reach_base.store import master_keys
from reach_site import schema
from reach_site.backups import archive, tables
from reach_site.backups.archive import Table
from reach_site.backups.operations import back_up, checked_backup, restore
from reach_site.backups.tables import fill, load
from registry.models import Agent
from tests.support import cast
from tests.support.installation import Installation, master_key, new_store


@pytest.fixture
def backup(shop, tmp_path):
    back_up(tmp_path / "reach.backup")
    return tmp_path / "reach.backup"


def test_a_backup_has_every_table_and_column_and_can_carry_every_kind_of_field(backup):
    saved = {}
    for table in archive.read(backup).tables:
        saved[table.name] = set(table.columns)
        list(table.rows)

    with connection.cursor() as cursor:
        describe = connection.introspection.get_table_description
        names = set(connection.introspection.table_names()) - {"django_migrations"}
        assert saved == {name: {column.name for column in describe(cursor, name)} for name in names}
    for model in apps.get_models(include_auto_created=True):
        assert model._meta.db_table in saved
        assert list(tables.convert_rows(model._meta.local_concrete_fields, [], "dump")) == []


def test_a_backup_is_of_one_moment_and_holds_up_no_writer(backup, monkeypatch):
    def add_agent():
        cast.configure(agents=[{"name": "latecomer"}])
        connection.close()

    def write_after_a_change(path, contents, write=archive.write):
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(add_agent).result()
        write(path, contents)

    monkeypatch.setattr(archive, "write", write_after_a_change)
    back_up(backup)

    assert Agent.objects.filter(name="latecomer").exists()
    text = gzip.decompress(backup.read_bytes())
    assert (b"stranger" in text, b"latecomer" in text) == (True, False)


def test_no_table_has_to_fit_in_memory(backup):
    rows = ([number, None, None, 0, 0, f"{number:20000}"] for number in range(1, 1001))
    columns = ["id", "checked_at", "completed_at", "newest", "revisited", "problem"]
    tracemalloc.start()
    try:
        with transaction.atomic():
            assert fill(Verification, Table("audit_verification", columns, 0, rows)) == 1000
        back_up(backup)
        read = {table.name: sum(1 for _ in table.rows) for table in archive.read(backup).tables}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert read["audit_verification"] == 1000
    assert peak < 1000 * 20000 / 2


def repacked(change):
    return lambda data: gzip.compress(change(gzip.decompress(data)))


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_a_file_that_is_not_whole_is_refused(backup):
    whole = backup.read_bytes()
    for damage, said in [
        (lambda data: data[:-1], "cut short or damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (flipped, "damaged"),
        (lambda data: data + data, "cut short or damaged"),
        (repacked(lambda text: text.replace(b"refund_order", b"refund_other")), "does not match its digest"),
        (repacked(lambda text: text[: text.rindex(b"sha256 ")]), "does not match its digest"),
        (repacked(lambda text: text.replace(b"format 1", b"format 2")), "newer Agent-Reach"),
        (lambda data: b"", "not a file that `reach backup` wrote"),
        (lambda data: b"SQLite format 3\0", "not a file that `reach backup` wrote"),
    ]:
        backup.write_bytes(damage(whole))
        with pytest.raises(CommandError, match=said):
            checked_backup(backup)
    with pytest.raises(CommandError, match="cannot be read: No such file"):
        checked_backup(backup.with_name("missing"))


def test_a_backup_from_a_newer_version_is_refused(backup):
    archive.write(backup, replace(archive.read(backup), schema={*schema.known(), ("audit", "9999_future")}))

    with pytest.raises(ImproperlyConfigured, match="backup was written by a newer"):
        checked_backup(backup)


def test_a_restore_without_the_master_key_leaves_no_trace(backup, tmp_path):
    needed, other = master_keys.load()[0].id, master_key()
    for keys, found in (("", "is missing or empty"), (other, f"holds only {MasterKey.parse(other).id}")):
        elsewhere = override_settings(REACH_HOME=tmp_path / "new", REACH_MASTER_KEYS=keys)
        with elsewhere, pytest.raises(CommandError, match=f"needs master key {needed}, but .* {found}"):
            restore(backup, revoke_keys=False)

    assert not (tmp_path / "new").exists()


def test_a_store_that_holds_data_is_not_overwritten(backup):
    with transaction.atomic():
        with pytest.raises(CommandError, match="already holds data"):
            load(archive.read(backup))
        assert Agent.objects.count() == 2


def test_a_backup_replaces_only_a_backup_and_only_when_it_is_whole(backup):
    earlier, key, pipe = backup.read_bytes(), backup.with_name("master.key"), backup.with_name("pipe")
    key.write_text("precious")
    os.mkfifo(pipe)
    garbled = iter([Table("audit_entry", ["actor"], 0, iter([["ada"], [b"\xff"]]))])

    for other in (key, pipe, backup.parent):
        with pytest.raises(CommandError, match="is not a backup"):
            back_up(other)
    with pytest.raises(CommandError, match="audit_entry holds a value of the wrong type"):
        archive.write(backup, replace(archive.read(backup), tables=garbled))

    assert (backup.read_bytes(), key.read_text()) == (earlier, "precious")
    assert set(backup.parent.iterdir()) == {backup, key, pipe}


def test_a_restore_that_fails_midway_changes_nothing(backup, tmp_path):
    def doubled(table):
        rows = list(table.rows)
        return replace(table, rows=iter(rows * 2 if table.name == "registry_service" else rows))

    contents = archive.read(backup)
    archive.write(backup, replace(contents, tables=map(doubled, contents.tables)))
    keys = ",".join(key.text() for key in master_keys.load())

    with new_store(tmp_path / "home", cluster=False) as store, Installation(store, tmp_path) as fresh:
        fresh.make_tables()
        before = fresh.rows("SELECT * FROM django_migrations")
        assert "A row of registry_service was refused" in fresh.refuses("restore", backup, REACH_MASTER_KEYS=keys)
        assert fresh.rows("SELECT * FROM django_migrations") == before
        assert fresh.rows("SELECT 1 FROM registry_agent") == []
