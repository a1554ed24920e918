"""A service's answer exists only in memory until it is stored. When the database fails, it is kept here until then."""

import logging
from collections.abc import Callable

from django.db import InterfaceError, OperationalError

logger = logging.getLogger(__name__)

# What may pass, such as a restart or a full disk.
OUTAGES = (OperationalError, InterfaceError)

# No call starts while nothing can be stored, so these are the few that were in flight.
_kept: dict[Callable[[], None], str] = {}


def keep(task_id: str, store: Callable[[], None]) -> None:
    logger.error("The answer to call %s cannot be stored, and is kept in memory until it can", task_id)
    _kept[store] = task_id


def kept_task_ids() -> set[str]:
    return set(_kept.copy().values())


def store_kept_answers() -> None:
    for store, task_id in _kept.copy().items():
        try:
            store()
        except OUTAGES:
            raise
        except Exception:
            logger.exception("The answer to call %s could not be stored; the sweeper will settle it", task_id)
        _kept.pop(store, None)


def warn_of_lost_answers() -> None:
    for task_id in sorted(kept_task_ids()):
        logger.error("The answer to call %s is lost with this process; the sweeper will settle it", task_id)
