"""The settings of the command adapter, and the argument list that they describe. No value can become an option."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

from reach_base import exact_json
from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from reach_base.schemas import object_schema
from registry.adapters import errors, payloads, placeholders
from registry.adapters.base import AdapterSettings, Config, Login, Params
from registry.adapters.fields import choice, list_of, table, text

_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
# These run their arguments, so the program would not be fixed.
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh", "pwsh", "busybox", "env", "xargs"}
_WORDS = {"type": "array", "items": {"type": "string"}}
FAILURES: dict[str, tuple[type[errors.AdapterError], str]] = {
    "refusal_codes": (errors.BusinessRefusal, "refused the request"),
    "auth_failure_codes": (errors.AuthenticationRefused, "did not accept the credential"),
}

_SERVICE = {
    "program": text("Program", "Its absolute path. It is run directly, with no shell."),
    "cwd": text("Working folder", "An absolute path.", default="/"),
    "env": table("Environment", "Its variables, beside PATH and LANG. None is inherited.", {"type": "string"}),
    "probe_args": _WORDS | {"title": "Health check", "description": "Arguments of a harmless run, such as --version."},
}
_codes = partial(list_of, items={"type": "integer", "minimum": 0, "maximum": 255})
_SECRET_VARIABLE = text("Variable", "The environment variable that holds the secret.", pattern=f"^{_VARIABLE}$")

# Linux takes 128 KB in one argument, and as little as that in all.
MAX_ARGUMENT_BYTES = 100_000
_END_OF_OPTIONS = "--"
_OPTION_SIGNS = ("-", "+")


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
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        return [endpoint["stdin"]] if "stdin" in endpoint and endpoint.get("stdin_format") == "binary" else ()

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return placeholders.problems_of(program_input, endpoint, params)


def template_problems(endpoint: Config) -> Iterator[Problem]:
    # Within a group, the end of options may be left out.
    options = takewhile(lambda item: item != _END_OF_OPTIONS, endpoint.get("args", ()))
    for template in (template for item in options for template in _group(item)):
        for name, prefix in placeholders.prefixes(template):
            if prefix in _OPTION_SIGNS or (prefix.startswith("--") and "=" not in prefix):
                yield Problem("args", f"lets {{{name}}} choose an option; write it as --option={{{name}}}")


def arguments_of(endpoint: Config, params: Params) -> list[str]:
    """Fill the parameters into the arguments. Raises `InvalidInput`."""
    arguments: list[str] = []
    options_ended, size = False, 0
    for item in endpoint.get("args", ()):
        for values in _repeats(item, params):
            for template in _group(item):
                arguments.append(argument := placeholders.fill(template, values))
                size += len(argument.encode()) + 1
                if names := placeholders.names_in(template):
                    _check(names[0], template, argument, options_ended, size)
                options_ended |= template == _END_OF_OPTIONS
    return arguments


def _group(item: str | list[str]) -> list[str]:
    return [item] if isinstance(item, str) else item


def _repeats(item: str | list[str], params: Params) -> list[Mapping[str, Any]]:
    """Return the values for each repeat of an argument or group: none if it is left out, and one per item of a list."""
    names, optional = placeholders.names_in(*_group(item)), isinstance(item, list)
    missing = [name for name in names if params.get(name) in (None, [])]
    if optional and missing:
        if given := [name for name in names if name not in missing]:
            raise placeholders.invalid_field(missing[0], f"is required together with {given[0]}")
        return []
    if len(names) != 1 or not isinstance(values := params.get(names[0]), list):
        return [params]
    if not values:
        # Given no operand, many programs act on everything.
        raise placeholders.invalid_field(names[0], "must have at least one item")
    return [{names[0]: value} for value in values]


def _check(name: str, template: str, argument: str, options_ended: bool, size: int) -> None:
    if size > MAX_ARGUMENT_BYTES:
        raise placeholders.invalid_field(
            name, f"is too long: the arguments may have {MAX_ARGUMENT_BYTES:,} bytes in all"
        )
    prefix = next(placeholders.prefixes(template))[1]
    # Programs that read more arguments from @file do so even after `--`.
    if not prefix and argument.startswith("@" if options_ended else ("@", *_OPTION_SIGNS)):
        raise placeholders.invalid_field(
            name, f"cannot start with {argument[0]}, which the program could take for an option"
        )
    if prefix.startswith("-") and argument == prefix and not prefix.endswith("="):
        raise placeholders.invalid_field(name, "cannot be empty, or its option would take the next argument")


def names_used(endpoint: Config) -> dict[str, list[str]]:
    stdin = [endpoint["stdin"]] if "stdin" in endpoint else []
    templates = [template for item in endpoint.get("args", ()) for template in _group(item)]
    return {"args": placeholders.names_in(*templates), "stdin": stdin}


def program_input(endpoint: Config, params: Params) -> tuple[list[str], bytes]:
    """Return the program's arguments and standard input. Raises `InvalidInput`."""
    used = names_used(endpoint)
    placeholders.refuse_unused(params, used["args"] + used["stdin"])
    name, stdin = endpoint.get("stdin", ""), b""
    if name in params:
        stdin = payloads.encoded(name, params[name], endpoint.get("stdin_format", "text"))
    return arguments_of(endpoint, params), stdin
