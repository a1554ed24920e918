"""Fills parameters into templates such as `orders.{region}`. `{{region}}` is the literal text `{region}`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, field_path, printable, suggestion
from reach_base.schemas import declared_names
from registry.adapters.base import Config, Params

_NAME = r"[^\W\d][\w-]*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")

# Is given a parameter's name and text, and returns what to put in its place. It may raise `InvalidInput`.
Escape = Callable[[str, str], str]

Path = tuple[str | int, ...]


def names_in(*templates: str) -> list[str]:
    return list(dict.fromkeys(found[2] for each in templates for found in _PLACEHOLDER.finditer(each) if found[2]))


def prefixes(template: str) -> Iterator[tuple[str, str]]:
    """Yield each parameter's name, with the text that comes before it."""
    return ((found[2], template[: found.start()]) for found in _PLACEHOLDER.finditer(template) if found[2])


def sole_name(template: str) -> str | None:
    """Return the parameter's name if the template is a single placeholder."""
    found = _PLACEHOLDER.fullmatch(template)
    return found[2] if found else None


def fill(template: str, params: Params, escape: Escape = lambda _name, text: text) -> str:
    """Fill a template in one pass, so a value that looks like a placeholder stays as it is. Raises `InvalidInput`."""
    return _PLACEHOLDER.sub(lambda found: found[1] or escape(found[2], text_of(found[2], params)), template)


def text_of(name: str, params: Params) -> str:
    if (value := params.get(name)) is None:
        raise invalid_field(name, "is required")
    if isinstance(value, dict | list):
        raise invalid_field(name, "must be text, a number, true or false")
    if problems := exact_json.value_problems(value):
        raise invalid_field(name, problems[0].message)
    return scalar_text(value)


def invalid_field(name: str, message: str) -> InvalidInput:
    return InvalidInput(Problem(name, message))


def problems_of(check: Callable[..., object], *arguments: Any) -> list[Problem]:
    """Call a function and return the problems that it raises, so that code which builds a request also checks it."""
    try:
        check(*arguments)
    except InvalidInput as error:
        return list(error.problems)
    return []


def field_problems(config: Config, **checks: Callable[[Any], str | None]) -> list[Problem]:
    """Run each check on the field of its name, if that is set. A check returns what is wrong, or None."""
    return [Problem(name, text) for name, check in checks.items() if name in config and (text := check(config[name]))]


def undeclared(used: Mapping[str, Iterable[str]], input_schema: Config) -> Iterator[Problem]:
    """Report parameters that the input schema lacks. `used` maps each endpoint field to those that it uses."""
    declared = declared_names(input_schema)
    for field, names in used.items():
        for name in names:
            if name not in declared:
                cause = f"needs the parameter '{printable(name)}', which input_schema does not declare"
                yield Problem(field, cause + suggestion(name, declared))


def declaration_problems(used: Mapping[str, Iterable[str]], input_schema: Config) -> list[Problem]:
    """Report undeclared parameters, and declared ones that the endpoint would drop."""
    known = {name for names in used.values() for name in names}
    dropped = [printable(name) for name in declared_names(input_schema) if name not in known]
    unused = (Problem("", f"never uses the parameter '{name}', so its value would be dropped") for name in dropped)
    return [*undeclared(used, input_schema), *unused]


def refuse_unused(params: Params, used: Iterable[str]) -> None:
    if dropped := sorted(params.keys() - set(used)):
        raise invalid_field(printable(dropped[0]), "is not used by this tool")


def misplaced(endpoint: Config, fields: Mapping[str, Iterable[str]], schema: Config) -> list[Problem]:
    """Report settings that the endpoint's operation would ignore. `fields` lists those of each operation."""
    operation = endpoint["operation"]
    # A form's list of choices can be put back to its default, but not emptied.
    chosen = {name for name, value in endpoint.items() if value != schema["properties"][name].get("default")}
    foreign = chosen - {"operation", *fields[operation]}
    return [Problem(name, f"does not apply to the operation '{operation}'") for name in sorted(foreign)]


def scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else exact_json.number_text(value)


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def invalid_value(path: Path, cause: str) -> InvalidInput:
    return InvalidInput(Problem(field_path(path), cause))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value that is neither a list nor an object, at any depth, with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value
