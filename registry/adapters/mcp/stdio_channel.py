"""A server that runs on this host, and exchanges one message a line over its standard input and output."""

import os
import re
import selectors
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import IO

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.event_loop import in_thread, will_block
from registry.adapters.base import Attempt, Config, Login
from registry.adapters.errors import AdapterError, NoAnswer, NotSent, too_large
from registry.adapters.mcp.messages import TOOLS_CHANGED, Message, answer_to, is_answer, parse_message
from registry.adapters.servers import kill_program, start_program

# A server that has answered nothing for this long is replaced, once nobody waits for it.
SILENT_SECONDS = 60
# To exit by itself once its input is closed, and to take a message that nobody waits on.
GRACE_SECONDS = 2
# A program that cannot start says why at once.
KEPT_ERROR_BYTES = 4096
# Messages that nobody waits on, and that a server has yet to take. Any more are dropped.
MAX_BACKGROUND_WRITES = 16
# A program is ended once a single message has this many times the reply limit, as it may never stop.
MAX_SKIPPED_REPLIES = 64

# The gateway's request ids are 32 hex digits. Inside a JSON string, the quotes would be escaped.
_REQUEST_ID = re.compile(rb'"id"\s{0,8}:\s{0,8}"([0-9a-f]{32})"')
_REQUEST_ID_BYTES = 64
_INHERITED = ("PATH", "HOME", "LANG")


class StdioChannel:
    has_state = True

    def __init__(self, config: Config, login: Login | None, reply_bytes: int, on_change: Callable[[], None]) -> None:
        will_block()
        self.usable = True
        self._on_change = on_change
        self._reply_bytes = reply_bytes
        self._waiting: dict[str, Future[Message]] = {}
        self._answered = self._stopping = self._listening = False
        self._asked_at: float | None = None
        self._errors = b""
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._background_writes = threading.Semaphore(MAX_BACKGROUND_WRITES)
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | config.get("env", {})
        environment |= {login.config["name"]: login.secret} if login else {}
        command = [config["program"], *config.get("args", ())]
        self._process = start_program(command, config.get("cwd", "/"), environment)
        assert self._process.stdin
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._error_reader = threading.Thread(target=self._read_errors, args=[self._process.stderr], daemon=True)
        self._error_reader.start()
        threading.Thread(target=self._read, args=[self._process.stdout], name="mcp-stdio", daemon=True).start()

    async def exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        return await in_thread(self._exchange, message, attempt)

    def listen(self, request: Message | None, attempt: Attempt, headers: dict[str, str]) -> None:
        if request and not self._listening:
            self._listening = True
            self._write_in_background(request)

    def close(self) -> None:
        self.usable = False
        self._stop_if_done()

    def _exchange(self, message: Message, attempt: Attempt) -> Message:
        if "id" not in message:
            self._write(message, attempt.deadline)
            return {}
        with self._lock:
            if not self.usable:
                raise self._ended(NotSent, "session_ended")
            answer = self._waiting[message["id"]] = Future()
            self._asked_at = self._asked_at or time.monotonic()
        try:
            self._write(message, attempt.deadline)
            if wait([answer], attempt.deadline.remaining()).done:
                return answer.result()
            if message["method"] == "tools/call":
                cancelled = {"requestId": message["id"]}
                self._write_in_background({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": cancelled})
            if time.monotonic() - (self._asked_at or time.monotonic()) > SILENT_SECONDS:
                self.usable = False
            raise NoAnswer("The server did not answer in time.", code="timeout")
        finally:
            with self._lock:
                self._waiting.pop(message["id"], None)
            self._stop_if_done()

    def _write(self, message: Message, deadline: Deadline) -> None:
        """Write one line. A message that is cut short does not count, so that raises `NotSent`."""
        unsent = whole = memoryview(exact_json.dumps(message) + b"\n")
        if not self._writing.acquire(timeout=deadline.remaining()):
            raise NotSent("The server did not take the request in time.", code="timeout")
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._input, selectors.EVENT_WRITE)
                while unsent and not deadline.passed() and selector.select(deadline.remaining()):
                    unsent = unsent[os.write(self._input.fileno(), unsent) :]
        except (OSError, ValueError):
            self.usable = False
            raise self._ended(NotSent, "session_ended") from None
        finally:
            # Nothing may follow half a line.
            if unsent and len(unsent) < len(whole):
                self.usable = False
                kill_program(self._process)
            self._writing.release()
        if unsent:
            raise NotSent("The server did not take the request in time.", code="timeout")

    def _write_in_background(self, message: Message) -> None:
        def write() -> None:
            with suppress(AdapterError):
                self._write(message, Deadline.after(GRACE_SECONDS))
            self._background_writes.release()

        if self._background_writes.acquire(blocking=False):
            threading.Thread(target=write, name="mcp-stdio", daemon=True).start()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            while line := output.readline(self._reply_bytes + 1):
                if not line.endswith(b"\n"):
                    if len(line) > self._reply_bytes and self._skip_oversized(line, output):
                        continue
                    break
                try:
                    message = parse_message(line)
                except AdapterError as error:
                    self._fail_calls_named_in(line, error)
                    continue
                if reply := answer_to(message):
                    self._write_in_background(reply)
                elif message.get("method") == TOOLS_CHANGED:
                    self._on_change()
                elif is_answer(message) and (call := self._answered_call(str(message.get("id")))):
                    call.set_result(message)
        self.usable = False
        kill_program(self._process)
        self._error_reader.join(GRACE_SECONDS)
        with self._lock:
            for answer in self._waiting.values():
                answer.set_exception(self._ended(NoAnswer, "server_ended"))
            self._waiting.clear()
        self._stop_if_done()

    def _skip_oversized(self, piece: bytes, output: IO[bytes]) -> bool:
        """Discard the rest of a message, and fail only the call that it answers. False if the message never ends."""
        for _ in range(MAX_SKIPPED_REPLIES):
            self._fail_calls_named_in(piece, too_large("The server's answer", self._reply_bytes))
            if piece.endswith(b"\n"):
                return True
            if not (following := output.readline(self._reply_bytes)):
                break
            piece = piece[-_REQUEST_ID_BYTES:] + following
        return False

    def _fail_calls_named_in(self, unparsed: bytes, error: AdapterError) -> None:
        for found in _REQUEST_ID.finditer(unparsed):
            if answer := self._answered_call(found[1].decode()):
                answer.set_exception(error)

    def _answered_call(self, request_id: str) -> Future[Message] | None:
        with self._lock:
            self._answered, self._asked_at = True, None
            return self._waiting.pop(request_id, None)

    def _read_errors(self, errors: IO[bytes]) -> None:
        with errors:
            while piece := os.read(errors.fileno(), 65536):
                self._errors = (self._errors + piece)[:KEPT_ERROR_BYTES]

    def _ended(self, kind: type[AdapterError], code: str) -> AdapterError:
        """Make the error for a program that has ended, with its error output if it never answered.

        A later log may be about others' calls. Only whole lines are kept, since half a secret would not be masked.
        """
        whole_lines = self._errors.rpartition(b"\n")[0]
        body = None if self._answered else whole_lines.decode("utf-8", "backslashreplace") or None
        return kind("The server's program has ended.", code=code, body=body)

    def _stop_if_done(self) -> None:
        with self._lock:
            if self.usable or self._waiting or self._stopping:
                return
            self._stopping = True
        threading.Thread(target=self._stop, name="mcp-stdio", daemon=True).start()

    def _stop(self) -> None:
        with self._writing:
            self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        kill_program(self._process)
        self._process.wait()
