import gc
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection


def test_a_threads_connection_closes_when_the_thread_ends(store):
    def connect():
        connection.ensure_connection()
        return connection.connection

    gc.disable()
    try:
        with ThreadPoolExecutor(1) as thread:
            opened = thread.submit(connect).result()
            assert thread.submit(opened.execute, "SELECT 1").result().fetchall() == [(1,)]
    finally:
        gc.enable()

    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        opened.execute("SELECT 1")
