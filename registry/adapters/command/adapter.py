"""The command adapter: its settings, and what a program's ending means."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.deadline import Deadline
from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from reach_base.schemas import object_schema
from registry.adapters import payloads, placeholders
from registry.adapters.base import Adapter, Attempt, Config, Login, Reply
from registry.adapters.command import arguments, process
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    ServiceFault,
)
from registry.adapters.http.config_schemas import choice, table, text
from registry.adapters.http.content import counting_values
from registry.adapters.servers import ahead_of

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
# These run their arguments, so the program would not be fixed.
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "pwsh", "busybox", "env", "xargs"}
_WORDS = {"type": "array", "items": {"type": "string"}}
_FAILURES: dict[str, tuple[type[AdapterError], str]] = {
    "refusal_codes": (BusinessRefusal, "refused the request"),
    "auth_failure_codes": (AuthenticationRefused, "did not accept the credential"),
}


def _codes(title: str, description: str, **keywords: Any) -> dict[str, Any]:
    items = {"type": "integer", "minimum": 0, "maximum": 255}
    return {"title": title, "description": description, "type": "array", "items": items, **keywords}


_SERVICE = {
    "program": text("Program", "Its absolute path. It is run directly, with no shell."),
    "cwd": text("Working folder", "An absolute path.") | {"default": "/"},
    "env": table("Environment", "Its variables, beside PATH and LANG. None is inherited.", {"type": "string"}),
    "probe_args": _WORDS | {"title": "Health check", "description": "Arguments of a harmless run, such as --version."},
}
_ENDPOINT = {
    "args": {
        "title": "Arguments",
        "description": "With parameters in braces. A list within the list is left out when its parameters are.",
        "type": "array",
        "items": {"anyOf": [{"type": "string"}, _WORDS]},
    },
    "stdin": text("Standard input", "The parameter to send there."),
    "stdin_format": choice("Input format", "How that parameter is written.", *payloads.FORMATS, default="text"),
    "output": choice("Output format", "How standard output is read.", *payloads.FORMATS, "lines", default="text"),
    "success_codes": _codes("Success codes", "Exit codes that mean success.", default=[0], minItems=1),
    "refusal_codes": _codes("Refusal codes", "Exit codes that mean it said no and changed nothing."),
    "auth_failure_codes": _codes("Login failure codes", "Exit codes that mean the credential was not accepted."),
}
_SECRET_VARIABLE = text("Variable", "The environment variable that holds the secret.") | {"pattern": f"^{_VARIABLE}$"}


class CommandAdapter(Adapter):
    name = "command"
    description = "A fixed program on this host, with parameters as its arguments"
    service_schema = object_schema(_SERVICE, "program")
    endpoint_schema = object_schema(_ENDPOINT)
    credential_schemas = {"api_key": object_schema({"name": _SECRET_VARIABLE}, "name")}

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config["program"]]

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        return True

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
        return True

    @classmethod
    def login_touches_host(cls, config: Config, login_config: Config) -> bool:
        return True

    @classmethod
    def runs_program(cls, config: Config) -> bool:
        return True

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        for name in ("program", "cwd"):
            if not os.path.isabs(config.get(name, "/")):
                yield Problem(name, "must be an absolute path")
        if os.path.basename(config["program"]) in _SHELLS:
            yield Problem("program", "would run its arguments as commands; write a script and name that instead")
        for name in config.get("env", ()):
            if not re.fullmatch(_VARIABLE, name):
                yield Problem("env", f"'{printable(name)}' is not a variable's name")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        yield from arguments.template_problems(endpoint)
        yield from placeholders.declaration_problems(_used(endpoint), input_schema)
        codes = [*endpoint.get("success_codes", [0]), *(code for name in _FAILURES for code in endpoint.get(name, ()))]
        if len(set(codes)) < len(codes):
            yield Problem("", "gives one exit code two meanings")

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return exact_json.value_problems({"secret": login.secret})

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        # The output may be split into lines before it is masked.
        lines = (line.strip() for line in login.secret.splitlines())
        return [login.secret, *(line for line in lines if len(line) >= DISTINCTIVE_LENGTH)]

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return placeholders.problems_of(_input, endpoint, params)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint = attempt.endpoint
        ending = self._run(*_input(endpoint, attempt.params), attempt.login, ahead_of(attempt.deadline))
        if ending.status not in endpoint.get("success_codes", [0]):
            raise _failure(endpoint, ending)
        output = endpoint.get("output", "text")
        value = payloads.decoded(ending.output, "text" if output == "lines" else output, "The program's output")
        if output == "lines":
            with counting_values("The program's output"):
                reply_limits.admit(value.count("\n") + 1)
            value = re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", value)) if value else []
        return Reply(value, "any later output of a process that the program left running" if ending.cut_short else None)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        program = self.config["program"]
        if "probe_args" in self.config:
            if (ending := self._run(self.config["probe_args"], b"", login, deadline)).status:
                raise _failure({}, ending)
        elif not (os.path.isfile(program) and os.access(program, os.X_OK)):
            raise NotSent(f"{program} is missing, or may not be run.")

    def _run(self, words: list[str], stdin: bytes, login: Login | None, deadline: Deadline) -> process.Ending:
        environment = (
            _ENVIRONMENT | self.config.get("env", {}) | ({login.config["name"]: login.secret} if login else {})
        )
        command = [self.config["program"], *words]
        return process.run(command, self.config.get("cwd", "/"), environment, stdin, deadline, self.limits.reply_bytes)


def _used(endpoint: Config) -> dict[str, list[str]]:
    stdin = [endpoint["stdin"]] if "stdin" in endpoint else []
    return {"args": placeholders.names_in(*arguments.templates_of(endpoint)), "stdin": stdin}


def _input(endpoint: Config, params: Mapping[str, Any]) -> tuple[list[str], bytes]:
    used = _used(endpoint)
    placeholders.refuse_unused(params, used["args"] + used["stdin"])
    name, stdin = endpoint.get("stdin", ""), b""
    if name in params:
        stdin = payloads.encoded(name, params[name], endpoint.get("stdin_format", "text"))
    return arguments.arguments_of(endpoint, params), stdin


def _failure(endpoint: Config, ending: process.Ending) -> AdapterError:
    streams = {"stderr": ending.errors, "stdout": ending.output}
    body = {name: data.decode("utf-8", "backslashreplace") for name, data in streams.items() if data}
    if ending.status < 0:
        return NoAnswer(f"The program was ended by signal {-ending.status}.", body=body)
    meanings = (meaning for name, meaning in _FAILURES.items() if ending.status in endpoint.get(name, ()))
    kind, what = next(meanings, (ServiceFault, "failed"))
    # Most programs fail on bad input, and one caller's must not open the breaker on everyone.
    return kind(f"The program {what} (exit code {ending.status}).", status=ending.status, body=body, transient=False)
