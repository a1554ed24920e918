#!/usr/bin/env python
"""A container's health check: `web PORT` or `worker`. It runs often, so it does not load Django."""

import os
import socket
import sys
from http.client import HTTPConnection

# A worker reports every 5 s, and the other processes take it for dead after three misses.
RECENT_REPORT = """
    SELECT 1 FROM calls_process
    WHERE role = 'worker' AND starts_with(name, %s) AND seen_at > now() - interval '15 seconds'
"""


def web_problem(port: str) -> str | None:
    connection = HTTPConnection("127.0.0.1", int(port), timeout=12)
    try:
        connection.request("GET", "/readyz")
        reply = connection.getresponse()
        return None if reply.status == 200 else reply.read().decode()
    except OSError as error:
        return f"The server does not answer: {error}"


def worker_problem() -> str | None:
    import psycopg

    try:
        with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as database:
            reported = database.execute(RECENT_REPORT, [f"{socket.gethostname()}:"]).fetchone()
    except psycopg.Error as error:
        return f"The database cannot be used: {error}"
    return None if reported else "No worker on this host has reported in the last 15 s."


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["web", port]:
            sys.exit(web_problem(port))
        case ["worker"]:
            sys.exit(worker_problem())
    sys.exit(__doc__)
