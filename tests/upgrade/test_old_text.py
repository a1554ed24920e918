"""What 0.1.0 kept of calls in clear is encrypted by the upgrade, and its history stays as tamper-evident as it was."""

import gzip
from pathlib import Path

import psycopg
import pytest

from tests.upgrade.test_released_data import RELEASES, empty_site

# From a call's parameters.
TEXT = b"Invoice A-1001/2"
# How the summary of every call began.
SUMMARY = b'{"params":{"ref":'


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path):
    with empty_site(RELEASES / "0.1.0" / request.param, tmp_path) as site:
        yield site


def files_of(reach):
    """Free space and dead rows included."""
    if not reach.store.postgres:
        return b"".join(file.read_bytes() for file in Path(reach.variables["REACH_HOME"]).glob("reach.sqlite3*"))
    with psycopg.connect(reach.variables["DATABASE_URL"]) as database:
        database.execute("CHECKPOINT")
        return bytes(database.execute("SELECT pg_read_binary_file(pg_relation_filepath('audit_entry'))").fetchone()[0])


@pytest.mark.parametrize("source", ["store", "backup"])
def test_no_old_text_is_left_in_the_files_or_in_a_new_backup(site, source):
    assert TEXT in gzip.decompress((site.data / "reach.backup").read_bytes())
    if source == "store":
        site.put_store_in_place()
        site.reach.run("migrate")
    else:
        site.reach.run("restore", site.data / "reach.backup")

    site.reach.run("backup", backup := site.reach.folder / "backup")

    for copy in (files_of(site.reach), gzip.decompress(backup.read_bytes())):
        assert b"emp-42" in copy and TEXT not in copy and SUMMARY not in copy
    assert TEXT.decode() in site.reach.run("audit", "export", "--q", "a-1001/2").stdout


def test_entries_that_were_altered_before_the_upgrade_are_still_found(site):
    site.put_store_in_place()
    garbled = "'not json'" if site.reach.store.postgres else "CAST(x'ff' AS TEXT)"
    for position, summary in ((3, """'{"note":"planted"}'"""), (5, garbled)):
        site.reach.rows(f"UPDATE audit_entry SET summary = {summary} WHERE position = {position} RETURNING 1")

    site.reach.run("migrate")

    said = site.reach.run("audit", "verify", check=False).stdout
    assert said == "Entry 3 (id 3) was altered or forged.\nEntry 5 (id 5) was altered or forged.\n"
