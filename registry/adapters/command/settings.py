"""The settings of the command adapter, and their checks."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reach_base import exact_json
from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from reach_base.schemas import object_schema
from registry.adapters import payloads, placeholders
from registry.adapters.base import AdapterSettings, Config, Login
from registry.adapters.command.arguments import names_used, program_input, template_problems
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal
from registry.adapters.fields import choice, list_of, table, text

_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
# These run their arguments, so the program would not be fixed.
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "pwsh", "busybox", "env", "xargs"}
_WORDS = {"type": "array", "items": {"type": "string"}}
FAILURES: dict[str, tuple[type[AdapterError], str]] = {
    "refusal_codes": (BusinessRefusal, "refused the request"),
    "auth_failure_codes": (AuthenticationRefused, "did not accept the credential"),
}

_SERVICE = {
    "program": text("Program", "Its absolute path. It is run directly, with no shell."),
    "cwd": text("Working folder", "An absolute path.", default="/"),
    "env": table("Environment", "Its variables, beside PATH and LANG. None is inherited.", {"type": "string"}),
    "probe_args": _WORDS | {"title": "Health check", "description": "Arguments of a harmless run, such as --version."},
}
_SECRET_VARIABLE = text("Variable", "The environment variable that holds the secret.", pattern=f"^{_VARIABLE}$")


def _codes(title: str, description: str, **keywords: Any) -> dict[str, Any]:
    return list_of(title, description, {"type": "integer", "minimum": 0, "maximum": 255}, **keywords)


_ENDPOINT = {
    "args": list_of(
        "Arguments",
        "With parameters in braces. A list within the list is left out when its parameters are.",
        {"anyOf": [{"type": "string"}, _WORDS]},
    ),
    "stdin": text("Standard input", "The parameter to send there."),
    "stdin_format": choice("Input format", "How that parameter is written.", *payloads.FORMATS, default="text"),
    "output": choice("Output format", "How standard output is read.", *payloads.FORMATS, "lines", default="text"),
    "success_codes": _codes("Success codes", "Exit codes that mean success.", default=[0], minItems=1),
    "refusal_codes": _codes("Refusal codes", "Exit codes that mean it said no and changed nothing."),
    "auth_failure_codes": _codes("Login failure codes", "Exit codes that mean the credential was not accepted."),
}


class CommandSettings(AdapterSettings):
    name = "command"
    description = "A fixed program on this host, with parameters as its arguments"
    service_schema = object_schema(_SERVICE, "program")
    endpoint_schema = object_schema(_ENDPOINT)
    credential_schemas = {"api_key": object_schema({"name": _SECRET_VARIABLE}, "name")}

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config["program"]]

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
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
        yield from template_problems(endpoint)
        yield from placeholders.declaration_problems(names_used(endpoint), input_schema)
        codes = [*endpoint.get("success_codes", [0]), *(code for name in FAILURES for code in endpoint.get(name, ()))]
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
        return placeholders.problems_of(program_input, endpoint, params)
