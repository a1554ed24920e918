"""The command adapter: runs a program in a process group that is killed afterwards, and reads its result."""

import os
import re
import select
import selectors
import subprocess
from dataclasses import dataclass

from reach_base import reply_limits
from reach_base.deadline import Deadline
from registry.adapters import payloads
from registry.adapters.base import Adapter, Attempt, Config, Login, Reply
from registry.adapters.command.settings import FAILURES, CommandSettings, program_input
from registry.adapters.errors import AdapterError, NoAnswer, NotSent, ServiceFault, counting_values, too_large
from registry.adapters.servers import kill_program, start_program, with_margin

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}

_PIECE_BYTES = 64 * 1024
# How often to look whether the program has ended, while its output stays open.
_POLL_SECONDS = 0.1
# How long a child, such as a `tee`, may then go on writing the program's output.
_LINGER_SECONDS = 1


@dataclass(frozen=True)
class ProgramResult:
    # Negative for a signal.
    status: int
    output: bytes
    errors: bytes
    # Whether a child still had the output open when it was killed.
    cut_short: bool


class CommandAdapter(CommandSettings, Adapter):
    def execute(self, attempt: Attempt) -> Reply:
        endpoint = attempt.endpoint
        result = self._run(*program_input(endpoint, attempt.params), attempt.login, with_margin(attempt.deadline))
        if result.status not in endpoint.get("success_codes", [0]):
            raise _failure(endpoint, result)
        output = endpoint.get("output", "text")
        value = payloads.decoded(result.output, "text" if output == "lines" else output, "The program's output")
        if output == "lines":
            with counting_values("The program's output"):
                reply_limits.admit(value.count("\n") + 1)
            value = re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", value)) if value else []
        return Reply(value, "any later output of a process that the program left running" if result.cut_short else None)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        program = self.config["program"]
        if "probe_args" in self.config:
            if (result := self._run(self.config["probe_args"], b"", login, deadline)).status:
                raise _failure({}, result)
        elif not (os.path.isfile(program) and os.access(program, os.X_OK)):
            raise NotSent(f"{program} is missing, or may not be run.")

    def _run(self, words: list[str], stdin: bytes, login: Login | None, deadline: Deadline) -> ProgramResult:
        secret = {login.config["name"]: login.secret} if login else {}
        environment = _ENVIRONMENT | self.config.get("env", {}) | secret
        command = [self.config["program"], *words]
        with start_program(command, self.config.get("cwd", "/"), environment, bufsize=0) as process:
            try:
                return _exchange(process, stdin, deadline, self.limits.reply_bytes)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise NoAnswer("The program did not finish in time, and was killed.", code="timeout") from None
            finally:
                kill_program(process)


def _failure(endpoint: Config, result: ProgramResult) -> AdapterError:
    streams = {"stderr": result.errors, "stdout": result.output}
    body = {name: data.decode("utf-8", "backslashreplace") for name, data in streams.items() if data}
    if result.status < 0:
        return NoAnswer(f"The program was ended by signal {-result.status}.", body=body)
    meanings = (meaning for name, meaning in FAILURES.items() if result.status in endpoint.get(name, ()))
    kind, what = next(meanings, (ServiceFault, "failed"))
    # Most programs fail on bad input, and one caller's must not open the breaker on everyone.
    return kind(f"The program {what} (exit code {result.status}).", status=result.status, body=body, transient=False)


def _exchange(process: subprocess.Popen[bytes], stdin: bytes, deadline: Deadline, limit: int) -> ProgramResult:
    """Feed the input and collect the output, up to `limit`. `communicate` would keep any amount."""
    assert process.stdin and process.stdout and process.stderr
    unsent, output, errors = memoryview(stdin), bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        while selector.get_map() and not deadline.passed():
            if process.returncode is None and process.poll() is not None:
                deadline = deadline.within(_LINGER_SECONDS)
            for key, _ in selector.select(min(deadline.remaining(), _POLL_SECONDS)):
                if key.fileobj is process.stdin:
                    if not (unsent := _feed(key.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif piece := os.read(key.fd, _PIECE_BYTES):
                    reply_limits.reserve_memory(len(piece))
                    key.data.extend(piece)
                else:
                    selector.unregister(key.fileobj)
            if len(output) + len(errors) > limit:
                raise too_large("The program's output", limit)
        cut_short = process.stdout in selector.get_map()
    return ProgramResult(process.wait(deadline.remaining()), bytes(output), bytes(errors), cut_short)


def _feed(pipe: int, unsent: memoryview) -> memoryview:
    """Write some input and return what is left. A program need not read its input."""
    try:
        return unsent[os.write(pipe, unsent[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return unsent[:0]
