"""Builds a program's argument list, in which no value can become an option."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from reach_base.problems import Problem
from registry.adapters import payloads
from registry.adapters.base import Config
from registry.adapters.placeholders import fill, invalid_field, names_in, prefixes, refuse_unused

# Linux takes 128 KB in one argument, and as little as that in all.
MAX_ARGUMENT_BYTES = 100_000
_END_OF_OPTIONS = "--"
_OPTION_SIGNS = ("-", "+")


def templates_of(endpoint: Config) -> list[str]:
    return [template for item in endpoint.get("args", ()) for template in _group(item)]


def template_problems(endpoint: Config) -> Iterator[Problem]:
    # Within a group, the end of options may be left out.
    options = takewhile(lambda item: item != _END_OF_OPTIONS, endpoint.get("args", ()))
    for template in (template for item in options for template in _group(item)):
        for name, prefix in prefixes(template):
            if prefix in _OPTION_SIGNS or (prefix.startswith("--") and "=" not in prefix):
                yield Problem("args", f"lets {{{name}}} choose an option; write it as --option={{{name}}}")


def arguments_of(endpoint: Config, params: Mapping[str, Any]) -> list[str]:
    """Fill the parameters into the arguments. Raises `InvalidInput`."""
    arguments: list[str] = []
    options_ended, size = False, 0
    for item in endpoint.get("args", ()):
        for values in _repeats(item, params):
            for template in _group(item):
                arguments.append(argument := fill(template, values))
                size += len(argument.encode()) + 1
                if names := names_in(template):
                    _check(names[0], template, argument, options_ended, size)
                options_ended |= template == _END_OF_OPTIONS
    return arguments


def _group(item: str | list[str]) -> list[str]:
    return [item] if isinstance(item, str) else item


def _repeats(item: str | list[str], params: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the values for each repeat of an argument or group: none if it is left out, and one per item of a list."""
    names, optional = names_in(*_group(item)), isinstance(item, list)
    missing = [name for name in names if params.get(name) in (None, [])]
    if optional and missing:
        if given := [name for name in names if name not in missing]:
            raise invalid_field(missing[0], f"is required together with {given[0]}")
        return []
    if len(names) != 1 or not isinstance(values := params.get(names[0]), list):
        return [params]
    if not values:
        # Given no operand, many programs act on everything.
        raise invalid_field(names[0], "must have at least one item")
    return [{names[0]: value} for value in values]


def _check(name: str, template: str, argument: str, options_ended: bool, size: int) -> None:
    if size > MAX_ARGUMENT_BYTES:
        raise invalid_field(name, f"is too long: the arguments may have {MAX_ARGUMENT_BYTES:,} bytes in all")
    prefix = next(prefixes(template))[1]
    # Programs that read more arguments from @file do so even after `--`.
    if not prefix and argument.startswith("@" if options_ended else ("@", *_OPTION_SIGNS)):
        raise invalid_field(name, f"cannot start with {argument[0]}, which the program could take for an option")
    if prefix.startswith("-") and argument == prefix and not prefix.endswith("="):
        raise invalid_field(name, "cannot be empty, or its option would take the next argument")


def names_used(endpoint: Config) -> dict[str, list[str]]:
    stdin = [endpoint["stdin"]] if "stdin" in endpoint else []
    return {"args": names_in(*templates_of(endpoint)), "stdin": stdin}


def program_input(endpoint: Config, params: Mapping[str, Any]) -> tuple[list[str], bytes]:
    """Return the program's arguments and standard input. Raises `InvalidInput`."""
    used = names_used(endpoint)
    refuse_unused(params, used["args"] + used["stdin"])
    name, stdin = endpoint.get("stdin", ""), b""
    if name in params:
        stdin = payloads.encoded(name, params[name], endpoint.get("stdin_format", "text"))
    return arguments_of(endpoint, params), stdin
