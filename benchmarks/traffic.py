"""A closed-loop load generator: each connection sends its next request when the last is answered."""

import asyncio
import itertools
import re
import time
from dataclasses import dataclass

import uvloop

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_numbers = itertools.count()


@dataclass(frozen=True)
class Measurement:
    per_second: float
    p50_ms: float
    p99_ms: float


def http_request(method, path, body=b"", key=""):
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def measure(port, make_request, expected, connections, seconds):
    """`make_request` gets a number that is new each time. A reply without all of `expected` ends the run."""

    async def caller(until, latencies):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < until:
            body = await _exchange(reader, writer, make_request(next(_numbers)))
            if not all(part in body for part in expected):
                raise RuntimeError(f"Not a success: {body!r}")
            latencies.append(time.perf_counter() - start)
        writer.close()

    async def run(seconds):
        latencies, start = [], time.perf_counter()
        callers = asyncio.gather(*(caller(start + seconds, latencies) for _ in range(connections)))
        await asyncio.wait_for(callers, seconds + 60)
        rate = len(latencies) / (time.perf_counter() - start)
        latencies.sort()
        return Measurement(rate, *(1000 * latencies[int(len(latencies) * share)] for share in (0.5, 0.99)))

    uvloop.run(run(min(seconds, 1)))  # Warms up threads and connections.
    return uvloop.run(run(seconds))


def send_all(port, request, connections, count):
    """Send the request `count` times. Gives each one's seconds and body, which is empty if the connection failed."""
    remaining, replies = iter(range(count)), []

    async def caller():
        streams = None
        for _ in remaining:
            start, body = time.perf_counter(), b""
            try:
                streams = streams or await asyncio.open_connection("127.0.0.1", port)
                body = await _exchange(*streams, request)
            except (OSError, asyncio.IncompleteReadError):
                streams = None
            replies.append((time.perf_counter() - start, body))
        if streams:
            streams[1].close()

    async def run():
        await asyncio.wait_for(asyncio.gather(*(caller() for _ in range(connections))), 600)

    uvloop.run(run())
    return replies


async def _exchange(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    return await reader.readexactly(int(_LENGTH.search(head)[1]))
