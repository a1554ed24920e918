"""Runs a program in a process group of its own, which does not outlive the call."""

import os
import select
import selectors
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from reach_base.deadline import Deadline
from reach_base.reply_limits import reserve_memory
from registry.adapters.errors import NoAnswer, NotSent
from registry.adapters.payloads import too_large

_PIECE_BYTES = 64 * 1024
# How often to look whether the program has ended, while its output stays open.
_LOOK_SECONDS = 0.1
# How long a child, such as a `tee`, may then go on writing the program's output.
_LINGER_SECONDS = 1


@dataclass(frozen=True)
class Ending:
    # Negative for a signal.
    status: int
    output: bytes
    errors: bytes
    # Whether a child still had the output open when it was killed.
    cut_short: bool


def run(
    command: list[str], cwd: str, environment: Mapping[str, str], stdin: bytes, deadline: Deadline, limit: int
) -> Ending:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
    except OSError as error:
        raise NotSent(f"Could not start {command[0]} in {cwd}: {error.strerror}.") from None
    with process:
        try:
            return _exchange(process, stdin, deadline, limit)
        except (TimeoutError, subprocess.TimeoutExpired):
            raise NoAnswer("The program did not finish in time, and was killed.", code="timeout") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _exchange(process: subprocess.Popen[bytes], stdin: bytes, deadline: Deadline, limit: int) -> Ending:
    """`communicate` would keep any amount of output."""
    assert process.stdin and process.stdout and process.stderr
    unsent, output, errors = memoryview(stdin), bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        while selector.get_map() and not deadline.passed():
            if process.returncode is None and process.poll() is not None:
                deadline = deadline.within(_LINGER_SECONDS)
            for key, _ in selector.select(min(deadline.remaining(), _LOOK_SECONDS)):
                if key.fileobj is process.stdin:
                    if not (unsent := _feed(key.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif piece := os.read(key.fd, _PIECE_BYTES):
                    reserve_memory(len(piece))
                    key.data.extend(piece)
                else:
                    selector.unregister(key.fileobj)
            if len(output) + len(errors) > limit:
                raise too_large("The program's output", limit)
        cut_short = process.stdout in selector.get_map()
    return Ending(process.wait(deadline.remaining()), bytes(output), bytes(errors), cut_short)


def _feed(pipe: int, unsent: memoryview) -> memoryview:
    """What is left to send. A program need not read its input."""
    try:
        return unsent[os.write(pipe, unsent[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return unsent[:0]
