"""Runs one query on a SQLite file, as a program of its own that can be killed. It uses only the standard library.

SQLite cannot be interrupted inside a function, and a caller's query can make one take hours or gigabytes.
The request comes on standard input and the answer goes to standard output, both by `marshal`.
"""

import marshal
import signal
import sqlite3
import sys
from operator import length_hint

MEMORY_BYTES = 256 * 2**20


def answer(location: str, sql: str, seconds: float, max_bytes: int) -> dict[str, object]:
    # In case the gateway is no longer there to stop it.
    signal.alarm(int(seconds) + 2)
    try:
        connection = sqlite3.connect(location, seconds, uri=True, isolation_level=None)
        connection.executescript(f"PRAGMA query_only = ON; PRAGMA hard_heap_limit = {MEMORY_BYTES}")
        cursor, rows = connection.execute(sql), []
        for row in cursor:
            rows.append(row)
            if (max_bytes := max_bytes - len(row) - sum(map(length_hint, row))) < 0:
                return {"too_large": True}
        return {"columns": [column[0] for column in cursor.description], "rows": rows}
    except MemoryError:
        return {"error": "The query needs too much memory.", "code": sqlite3.SQLITE_TOOBIG, "name": "SQLITE_NOMEM"}
    except sqlite3.Error as error:
        code, name = (getattr(error, f"sqlite_error{part}", None) for part in ("code", "name"))
        return {"error": str(error), "code": code, "name": name}


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(answer(*marshal.loads(sys.stdin.buffer.read()))))
