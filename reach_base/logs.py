"""Log lines, as text or JSON, that say which call they are about and nothing of what it carried."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from reach_base.redaction.secrets import redact
from reach_base.times import timestamp

_ids: ContextVar[dict[str, str] | None] = ContextVar("ids", default=None)


@contextmanager
def about(trace_id: str, task_id: str = "") -> Iterator[None]:
    """What this thread logs meanwhile carries the ids. So does an exception that escapes, wherever it is logged."""
    ids = {"trace_id": trace_id} | ({"task_id": task_id} if task_id else {})
    outer = _ids.set(ids)
    try:
        yield
    except Exception as error:
        vars(error).setdefault("_call_ids", ids)
        raise
    finally:
        _ids.reset(outer)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message, ids, trace = _parts(record)
        named = "".join(f" {name}={value}" for name, value in ids.items())
        return f"{self.formatTime(record)} {record.levelname} {record.name}{named}: {message}\n{trace}".rstrip()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message, ids, trace = _parts(record)
        time = timestamp(datetime.fromtimestamp(record.created, UTC))
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
        return json.dumps(line | ids | ({"exception": trace} if trace else {}))


def _parts(record: logging.LogRecord) -> tuple[str, dict[str, str], str]:
    error = record.exc_info[1] if record.exc_info else None
    ids = getattr(error, "_call_ids", None) or _ids.get() or {}
    trace = "" if error is None else _without_messages(error) if ids else "".join(traceback.format_exception(error))
    return redact(record.getMessage()), ids, redact(trace)


def _without_messages(error: BaseException) -> str:
    """An exception's message often quotes the value that caused it, which in a call may be a parameter."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return "\nwhich led to\n".join(
        f"Traceback (most recent call last):\n{''.join(traceback.format_tb(each.__traceback__))}{_name(each)}"
        for each in reversed(chain)
    )


def _name(error: BaseException) -> str:
    name = type(error).__name__
    # Django's word for a database that is down, locked or full, which an operator needs to read.
    return f"{name}: {error}" if (type(error).__module__, name) == ("django.db.utils", "OperationalError") else name
