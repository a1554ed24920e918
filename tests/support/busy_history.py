"""A process that writes, seals, follows, erases, prunes and verifies the history all at once. It fails on any fault."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import django
from django.db import connection, transaction
from django.utils import timezone

from tests.support.programs import wait_until


def note(batch):
    with connection.cursor() as cursor:
        places = [(entry.position, entry.pk) for entry in batch]
        cursor.executemany("INSERT INTO followed (place, entry_id) VALUES (%s, %s)", places)


def main():
    from audit.history import chain, entries, faults, followers, retention, sealing, verification
    from audit.models import Entry
    from reach_base.store import statements
    from reach_site.store import open_store
    from registry.roles import Author
    from routing.calls.retention.erasure import erase_user

    open_store()
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(1)")
        cursor.execute("CREATE TABLE IF NOT EXISTS followed (turn serial, place bigint, entry_id bigint)")
    followers.functions["test"] = note
    faults.BATCH = retention.BATCH = sealing.BATCH = 20

    def write(seed):
        chance = random.Random(seed)
        written = 0
        # However slow the machine, the other jobs must get to work while entries are being written.
        while (written := written + 1) <= 30 or chain.current_head().pruned_position < 60:
            assert written < 1000, "pruning got nowhere"
            with transaction.atomic():
                entries.record(Entry.Kind.CALL, user=chance.choice("ab"), summary={"params": {"n": seed}})
                # Entries with higher ids commit meanwhile, and some ids are never used.
                time.sleep(chance.random() / 5)
                transaction.set_rollback(chance.random() < 0.1)

    def write_late():
        """Commits only when an entry with a higher id has been sealed and followed."""
        with transaction.atomic():
            entries.record(Entry.Kind.CALL, user="b")
            overtaken = "SELECT 1 FROM followed WHERE entry_id > lastval()"
            wait_until(lambda: statements.first_value(overtaken), 60, "a later entry to be followed")

    def verify():
        assert not (found := verification.verify().faults + verification.verify_some().faults), found

    def prune():
        retention.prune_entries("test", timezone.now() - timedelta(seconds=0.5), lambda task_ids: ())

    def repeat(job):
        while not all(writer.done() for writer in writers):
            job()
            time.sleep(0.05)
        job()

    with ThreadPoolExecutor(9) as threads:
        writers = [threads.submit(write_late), *(threads.submit(write, seed) for seed in range(3))]
        jobs = (sealing.seal, followers.catch_up, verify, prune, lambda: erase_user(Author.host(), "a"))
        for running in [*writers, *[threads.submit(repeat, job) for job in jobs]]:
            running.result()
    verify()


if __name__ == "__main__":
    django.setup()
    main()
