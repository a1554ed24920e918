"""Load generators. `judge(number, status, body)` says whether a reply is the success that its request was due."""

import asyncio
import itertools
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

import httptools
import uvloop

# How long after the end of a run a reply is still waited for.
PATIENCE_SECONDS = 30

_numbers = itertools.count()


@dataclass
class Run:
    # Of each success: when it was due by `time.perf_counter`, and the seconds from then to its reply.
    timings: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    seconds: float = 0

    @property
    def successes(self):
        return len(self.timings)

    @property
    def per_second(self):
        return self.successes / self.seconds

    def percentile_ms(self, share):
        ordered = sorted(seconds for _, seconds in self.timings)
        return 1000 * ordered[math.ceil(len(ordered) * share) - 1] if ordered else math.nan

    def all_succeeded(self):
        if self.failures:
            raise SystemExit(f"{len(self.failures)} calls failed, the first with: {self.failures[0]}")
        return self


def http_request(method, path, body=b"", key="", headers=()):
    lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {key}", *headers]
    lines += ["Content-Type: application/json", f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


class _Connection:
    """Kept open between requests, and opened again after it has failed."""

    def __init__(self, port):
        self._port = port
        self._streams = None

    async def open(self):
        if self._streams and self._streams[0].at_eof():
            self.close()
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        return self

    def close(self):
        if self._streams:
            self._streams[1].close()
        self._streams = None

    async def exchange(self, request):
        reader, writer = (await self.open())._streams
        self._body, self._complete = b"", False
        parser = httptools.HttpResponseParser(self)
        writer.write(request)
        while not self._complete:
            if not (data := await reader.read(1 << 16)):
                raise ConnectionResetError("closed without a whole reply")
            parser.feed_data(data)
        return parser.get_status_code(), self._body

    def on_body(self, part):
        self._body += part

    def on_message_complete(self):
        self._complete = True


async def _call(connection, make_request, judge, run, due):
    number = next(_numbers)
    try:
        status, body = await connection.exchange(make_request(number))
    except OSError as error:
        connection.close()
        run.failures.append(repr(error))
        await asyncio.sleep(0.1)  # A server that is gone should not be counted a million times.
        return
    except asyncio.CancelledError:
        run.failures.append(f"no reply {PATIENCE_SECONDS} s after the run")
        raise
    seconds = time.perf_counter() - due
    # A reply of another shape is a failure like any other.
    with suppress(ValueError, LookupError, TypeError):
        if judge(number, status, body):
            run.timings.append((due, seconds))
            return
    run.failures.append(f"{status} {body[:400]!r}")


def closed_loop(port, make_request, judge, connections, seconds):
    """Each connection sends one request, and its next when that is answered, until the time is up."""
    run = Run()

    async def caller(connection, end):
        await _call(connection, make_request, judge, run, time.perf_counter())
        while (now := time.perf_counter()) < end:
            await _call(connection, make_request, judge, run, now)

    async def main():
        opened = [await _Connection(port).open() for _ in range(connections)]
        start = time.perf_counter()
        await _finish([asyncio.create_task(caller(each, start + seconds)) for each in opened], seconds)
        run.seconds = time.perf_counter() - start
        for connection in opened:
            connection.close()

    uvloop.run(main())
    return run


def steady(port, make_request, judge, per_second, seconds, until=lambda: False):
    """Requests fall due at a fixed rate, whatever became of the earlier ones, and are timed from then."""
    run, idle = Run(), []

    async def arrive(due):
        connection = idle.pop() if idle else _Connection(port)
        await _call(connection, make_request, judge, run, due)
        idle.append(connection)

    async def main():
        idle.append(await _Connection(port).open())
        start, calls = time.perf_counter(), []
        for index in range(max(1, round(per_second * seconds))):
            if until():
                break
            due = start + index / per_second
            # The loop's timers are a millisecond coarse, which would be added to every call.
            await asyncio.sleep(max(0, due - time.perf_counter() - 0.0015))
            while time.perf_counter() < due:
                await asyncio.sleep(0)
            calls.append(asyncio.create_task(arrive(due)))
        await _finish(calls, 0)
        run.seconds = time.perf_counter() - start
        for connection in idle:
            connection.close()

    uvloop.run(main())
    return run


async def _finish(tasks, seconds):
    done, late = await asyncio.wait(tasks, timeout=seconds + PATIENCE_SECONDS)
    for task in late:
        task.cancel()
    await asyncio.gather(*late, return_exceptions=True)
    for task in done:
        task.result()


def send_all(port, request, connections, count):
    """Send the request `count` times. Gives each one's seconds and body, which is empty if the connection failed."""
    remaining, replies = iter(range(count)), []

    async def caller():
        connection = _Connection(port)
        for _ in remaining:
            start, body = time.perf_counter(), b""
            try:
                _, body = await connection.exchange(request)
            except OSError:
                connection.close()
            replies.append((time.perf_counter() - start, body))
        connection.close()

    async def main():
        await asyncio.wait_for(asyncio.gather(*(caller() for _ in range(connections))), 600)

    uvloop.run(main())
    return replies
