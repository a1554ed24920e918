import io
import json
import logging
import threading

import pytest
from django.db import OperationalError

from reach_base import logs

CARD = "4111111111111111"


@pytest.fixture(params=[logs.TextFormatter, logs.JsonFormatter])
def log(request):
    return logger_with(request.param)


def logger_with(formatter):
    logger, handler = logging.Logger("sample"), logging.StreamHandler(io.StringIO())
    handler.setFormatter(formatter())
    logger.addHandler(handler)
    logger.written = handler.stream.getvalue
    return logger


def test_json_lines_carry_the_ids_of_their_own_call_only():
    log = logger_with(logs.JsonFormatter)
    with logs.about("trace-1"):
        with logs.about("trace-1", "task-1"):
            log.warning('two\n"lines" %s', "订单")
            other = threading.Thread(target=log.warning, args=["another thread"])
            other.start()
            other.join()
        log.warning("at the gate")
    log.warning("afterwards")
    lines = [json.loads(line) for line in log.written().splitlines()]
    assert [(line["message"], line.get("trace_id"), line.get("task_id")) for line in lines] == [
        ('two\n"lines" 订单', "trace-1", "task-1"),
        ("another thread", None, None),
        ("at the gate", "trace-1", None),
        ("afterwards", None, None),
    ]


def test_an_exception_from_a_call_shows_where_it_happened_but_no_value(log):
    try:
        with logs.about("trace-1", "task-1"):
            try:
                {}[CARD]
            except KeyError as error:
                raise ValueError(CARD) from error
    except ValueError:
        log.exception("It failed")
    assert all(part in log.written() for part in ("trace-1", "task-1", "KeyError", "ValueError", "test_logs.py"))
    assert CARD not in log.written()


def test_other_exceptions_and_database_outages_keep_their_message(log):
    log.error("It failed", exc_info=ValueError("no such folder"))
    with logs.about("trace-1"):
        log.error("It failed", exc_info=OperationalError("disk is full"))
    assert "no such folder" in log.written() and "disk is full" in log.written()


def test_keys_are_masked(log):
    key = "reach_" + "k" * 40
    log.error("Got %s", key, exc_info=ValueError(key))
    assert log.written().count("[redacted]") == 2
