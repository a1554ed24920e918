"""What the config schemas cannot say about a service, an endpoint or a call's parameters."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import Problem, printable, suggestion
from reach_base.schemas import declared_names
from registry.adapters.base import Config
from registry.adapters.browser.steps import ENTERING, OPTIONS, Address, kind_of
from registry.adapters.http import checks
from registry.adapters.placeholders import declaration_problems

_LOGIN_PARAMS: Config = {"properties": {"username": {}, "password": {}}}


def service_problems(config: Config) -> Iterator[Problem]:
    yield from checks.service_problems(config)
    for index, origin in enumerate(config.get("origins", ())):
        if problem := url_problem(origin) or _beyond_origin(origin):
            yield Problem(f"origins[{index}]", problem)
    if "login_steps" in config:
        yield from (problem.under("login_steps") for problem in _steps_problems(config["login_steps"], _LOGIN_PARAMS))
        if "logged_out_when" not in config:
            yield Problem("logged_out_when", "is required with login_steps, to tell when the login has run out")
    elif "login_refused_when" in config:
        yield Problem("login_refused_when", "has no effect without login_steps")


def endpoint_problems(endpoint: Config, input_schema: Config) -> Iterator[Problem]:
    steps = endpoint["steps"]
    problems = [problem.under("steps") for problem in _steps_problems(steps, input_schema)]
    yield from problems
    if not problems:
        yield from declaration_problems({"steps": [name for step in steps for name in _params_of(step)]}, input_schema)
    for index, path in enumerate(endpoint.get("reading_paths", ())):
        if not path.startswith("/") or set(path) & set("?#{"):
            yield Problem(f"reading_paths[{index}]", "must be a path such as /search, in which * is any one segment")


def param_problems(endpoint: Config, params: Mapping[str, Any]) -> Iterator[Problem]:
    used = set()
    for step in endpoint["steps"]:
        names = _params_of(step)
        used.update(names)
        unfit = [Problem(printable(name), text) for name in names if (text := _unfit(step, params.get(name)))]
        yield from unfit
        if "open" in step and not unfit:
            for name in Address(step["open"]).fill(params)[1]:
                yield Problem(printable(name), "goes in a path, so it cannot be empty, . or ..")
    yield from (Problem(printable(name), "is not used by any step") for name in params if name not in used)


def _unfit(step: Config, value: Any) -> str | None:
    if value is None:
        return "goes in an address, so it needs a value" if "open" in step else None
    if "check" in step:
        return None if isinstance(value, bool) else "must be true or false"
    return "must be text, a number, true or false" if isinstance(value, dict | list) else None


def _params_of(step: Config) -> list[str]:
    return Address(step["open"]).placeholders if "open" in step else [step["param"]] if "param" in step else []


def _beyond_origin(url: str) -> str | None:
    parts = urlsplit(url)
    return "must be scheme://host:port and nothing more" if parts.path.strip("/") or set(url) & set("?#") else None


def _steps_problems(steps: list[Config], input_schema: Config) -> Iterator[Problem]:
    problems = [each.under(f"[{at}]") for at, step in enumerate(steps) for each in _step_problems(step, input_schema)]
    yield from problems
    if problems:
        return
    if "open" not in steps[0]:
        yield Problem("[0]", "must be `open`, as each call starts on a blank page")
    if kind_of(steps[-1]) not in ("wait", "extract"):
        yield Problem("", "must end with `wait` or `extract`, for what shows that they have worked")
    names = [step["as"] for step in steps if "as" in step]
    if len(names) > len(set(names)):
        yield Problem("", "extract two things under one name")


def _step_problems(step: Config, input_schema: Config) -> Iterator[Problem]:
    if len(step.keys() & OPTIONS.keys()) != 1:
        yield Problem("", f"must have exactly one of {', '.join(OPTIONS)}")
        return
    kind, declared = kind_of(step), declared_names(input_schema)
    yield from (Problem(name, f"does not apply to `{kind}`") for name in step if name not in (kind, *OPTIONS[kind]))
    if kind in ENTERING and ("param" in step) == ("value" in step):
        yield Problem("", "needs either `param` or `value`")
    if "value" in step and (unfit := _unfit(step, step["value"])):
        yield Problem("value", unfit)
    if (needed := {"press": "key", "extract": "as"}.get(kind)) and needed not in step:
        yield Problem(needed, "is required")
    if kind == "open":
        yield from (Problem(kind, text) for text in Address(step[kind]).problems())
    elif any(f"{{{name}}}" in selector for name in declared for selector in _selectors(step)):
        yield Problem(kind, "cannot hold a parameter, as those never become selectors; put it in an `open` or a `fill`")
    for name in _params_of(step):
        if name not in declared:
            yield Problem("", f"'{printable(name)}' is not a parameter{suggestion(name, declared)}")
        elif kind == "open" and name not in input_schema.get("required", ()):
            yield Problem(kind, f"{{{printable(name)}}} needs a value, so it must be a required parameter")


def _selectors(step: Config) -> list[str]:
    return [step[kind_of(step)], step.get("each", ""), step.get("frame", ""), *step.get("fields", {}).values()]
