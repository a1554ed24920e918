"""Makes the database and its keys ready. Every command and server calls `open_store` first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.commands import migrate
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from audit.keyring import keyring
from audit.rows import release_connection

# Any number will do, so long as every process uses the same one.
SETUP_LOCK_ID = 0x7265616368


def open_store(upgrade: bool = False) -> None:
    """Create or migrate the store and load its keys. Raises `ImproperlyConfigured` with a plain message."""
    try:
        with _postgres_lock() if settings.REACH_CLUSTER else _home_lock():
            _migrate(upgrade)
            keyring.open()
    except (DatabaseError, psycopg.Error) as error:
        where = "at DATABASE_URL" if settings.REACH_CLUSTER else connection.settings_dict["NAME"]
        raise ImproperlyConfigured(f"The database {where} cannot be used: {str(error).strip()}") from error
    except OSError as error:
        raise ImproperlyConfigured(f"REACH_HOME cannot be used: {error}") from error
    finally:
        release_connection()
    settings.SECRET_KEY = keyring.derive("sessions").hex()


def _migrate(upgrade: bool) -> None:
    executor = MigrationExecutor(connection)
    applied, known = executor.loader.applied_migrations.keys(), executor.loader.graph.nodes.keys()
    if applied - known:
        raise ImproperlyConfigured("The database was written by a newer Agent-Reach. Install that version.")
    if not known - applied:
        return
    # Other processes of a cluster may still run the old code, so only its operator changes its schema.
    if settings.REACH_CLUSTER and applied and not upgrade:
        raise ImproperlyConfigured("The database needs upgrading. Stop the cluster and run `reach migrate`.")
    call_command(migrate.Command(), interactive=False, verbosity=0, skip_checks=True)


@contextmanager
def _home_lock() -> Iterator[None]:
    settings.REACH_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(settings.REACH_HOME / "setup.lock"):
        # SQLite gives its journal files the mode of the database.
        if not os.path.exists(database := connection.settings_dict["NAME"]):
            database.touch(mode=0o600)
        yield


@contextmanager
def _postgres_lock() -> Iterator[None]:
    # Connecting without the pool also gives the real reason when the database cannot be reached.
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as lock_holder:
        lock_holder.execute("SELECT pg_advisory_lock(%s)", [SETUP_LOCK_ID])
        yield
