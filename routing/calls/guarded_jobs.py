"""Runs one turn of a job that a thread repeats."""

import logging
from collections.abc import Callable
from typing import TypeVar

from django.db import OperationalError, ProgrammingError

from audit.rows import release_connection

T = TypeVar("T")

logger = logging.getLogger(__name__)


def guarded(job: Callable[[], T]) -> T | None:
    try:
        return job()
    except (OperationalError, ProgrammingError) as error:
        # An outage meets every job every second, and their tracebacks would all say the same.
        logger.error("%s cannot use the database, and will be tried again: %s", job.__name__, error)
    except Exception:
        logger.exception("%s failed, and will be tried again", job.__name__)
    finally:
        release_connection()
    return None
