"""Whether the store can still grow. One that is full goes on answering reads, so only a write can tell."""

import errno
import os
import tempfile

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection, transaction

# More than a usual call adds to all its tables and indexes.
CHECK_BYTES = 256 * 1024
# What PostgreSQL takes for a row of one integer.
_ROW_BYTES = 36


def has_disk_space() -> bool:
    """Test whether the store can grow. Raises a `DatabaseError` if it cannot be written for another reason."""
    return _database_has_disk_space() if settings.REACH_CLUSTER else _home_has_disk_space()


def is_disk_full(error: BaseException) -> bool:
    """Whether that is why a statement or a commit failed."""
    cause = error.__cause__
    return getattr(cause, "sqlstate", "") == "53100" or getattr(cause, "sqlite_errorname", "") == "SQLITE_FULL"


def _home_has_disk_space() -> bool:
    try:
        with tempfile.TemporaryFile(dir=settings.REACH_HOME) as filler:
            filler.write(os.urandom(CHECK_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return False
        raise DatabaseError(f"REACH_HOME cannot be written: {error.strerror}") from error
    return True


def _database_has_disk_space() -> bool:
    """Fill a temporary table, which is on the database's own disk, writes no log, and frees its pages at once."""
    from psycopg.errors import InsufficientPrivilege  # Slow to import, and an embedded store never needs it.

    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE IF NOT EXISTS reach_filler (filler integer) ON COMMIT DELETE ROWS")
            cursor.execute("INSERT INTO reach_filler SELECT generate_series(1, %s)", [CHECK_BYTES // _ROW_BYTES])
    except DatabaseError as error:
        if is_disk_full(error):
            return False
        # A role that may not make temporary tables has no way to tell.
        if not isinstance(error.__cause__, InsufficientPrivilege):
            raise
    return True
