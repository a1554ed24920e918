"""The settings of the browser adapter, and their checks. In a step, a parameter only ever supplies a value."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import Problem, printable, suggestion
from reach_base.schemas import MAX_PROBLEMS, declared_names, object_schema
from registry.adapters.base import Config, Issuer, Limits, Login, Params
from registry.adapters.browser import sessions
from registry.adapters.fields import CA_CERT, PROXY, SCALAR, USER_AND_PASSWORD, choice, list_of, switch, table, text
from registry.adapters.http import authentication
from registry.adapters.http.endpoint import PLACEHOLDER, PathTemplate, encode_literal, template_problems
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.placeholders import declaration_problems, scalar_text

MAX_STEPS = 50

_STEP = {
    "open": text("Open", "A path under the base URL, with parameters in braces: /orders/{id}?tab={tab}."),
    "fill": text("Fill", "The selector of a text field."),
    "select": text("Select", "The selector of a drop-down list. The value is an option's value or label."),
    "check": text("Check", "The selector of a tick box or radio button. The value is true or false."),
    "click": text("Click", "The selector of a button or link."),
    "press": text("Press", "The selector of the element in which to press a key."),
    "wait": text("Wait", "The selector of what must become visible."),
    "extract": text("Extract", "The selector of the element to read."),
    "param": text("Parameter", "The parameter that gives the value."),
    "value": {"title": "Fixed value", "description": "In place of a parameter.", **SCALAR},
    "key": choice("Key", "The key to press.", "Enter", "Tab", "Escape", "ArrowDown", "ArrowUp", "Space"),
    "confirm": switch("Confirm", "Answer OK if the page asks to confirm."),
    "as": text("Field", "The result's field for what is read."),
    "each": text("Each", "Read a list: the selector of its items within the element."),
    "fields": table("Fields", "Read an object: a selector for each field.", {"type": "string", "minLength": 1}),
    "attribute": text("Attribute", "Read this attribute in place of the text."),
    "frame": text("Frame", "The selector of the iframe that holds the element."),
}

_REFUSED = text("Refusal", "The selector of the message with which the site says no, having changed nothing.")

CREDENTIALS = {
    "password": USER_AND_PASSWORD,
    "basic": object_schema({"username": text("User name", "For a site behind HTTP Basic.")}, "username"),
}

# Each is a process of a hundred megabytes or more. A service's `limits.running` changes it.
VISITS_AT_ONCE = 4
LOGIN_SECONDS = 30

_texts = partial(list_of, items={"type": "string"}, maxItems=20)
_steps = partial(list_of, items=object_schema(_STEP), minItems=1, maxItems=MAX_STEPS)
_LOGIN_PARAMS: Config = {"properties": {"username": {}, "password": {}}}


_SERVICE = {
    "base_url": text("Base URL", "What every path is added to, such as https://portal.example."),
    "origins": _texts("Other origins", "Where else pages may load from or lead to, such as https://sso.example."),
    "login_steps": _steps("Login steps", "They log in with the parameters username and password."),
    "login_refused_when": _REFUSED | {"title": "Refused login"},
    "logged_out_when": text("Logged out", "The selector of what shows only when logged out, as the login form."),
    "ca_cert": CA_CERT,
    "proxy": PROXY,
}

_ENDPOINT = {
    "steps": _steps("Steps", "In order: open, fill, select, check, click, press, wait and extract."),
    "refused_when": _REFUSED,
    "reading_paths": _texts("Paths that only read", "Where a POST or a WebSocket changes nothing, as a search."),
}

# Each kind of step, with what else it may say.
OPTIONS = {
    "open": (),
    "fill": ("param", "value", "frame"),
    "select": ("param", "value", "frame"),
    "check": ("param", "value", "frame"),
    "click": ("confirm", "frame"),
    "press": ("key", "confirm", "frame"),
    "wait": ("frame",),
    "extract": ("as", "each", "fields", "attribute", "frame"),
}
ENTERING = ("fill", "select", "check")
ACTING = ("click", "press")
LOOKING = ("open", "wait", "extract")


class BrowserSettings(HttpServiceSettings):
    name = "browser"
    description = "Web pages with no API, operated in Chromium"
    service_schema = object_schema(_SERVICE, "base_url")
    endpoint_schema = object_schema(_ENDPOINT, "steps")
    credential_schemas = CREDENTIALS

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [*super().addresses(config), *config.get("origins", ())]

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        looks = all(kind_of(step) in LOOKING for step in endpoint["steps"])
        return "read" if looks and not endpoint.get("reading_paths") else "write"

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        # Visits share the login's session, where a site may keep which record is open until its form is sent.
        return 1 if "login_steps" in config else VISITS_AT_ONCE

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        yield from super().check_service(config)
        for index, origin in enumerate(config.get("origins", ())):
            if problem := url_problem(origin) or _beyond_origin(origin):
                yield Problem(f"origins[{index}]", problem)
        if "login_steps" in config:
            for each in _steps_problems(config["login_steps"], _LOGIN_PARAMS):
                yield each.under("login_steps")
            if "logged_out_when" not in config:
                yield Problem("logged_out_when", "is required with login_steps, to tell when the login has run out")
        elif "login_refused_when" in config:
            yield Problem("login_refused_when", "has no effect without login_steps")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        steps = endpoint["steps"]
        problems = [problem.under("steps") for problem in _steps_problems(steps, input_schema)]
        yield from problems
        if not problems:
            used = [name for step in steps for name in _params_of(step)]
            yield from declaration_problems({"steps": used}, input_schema)
        for index, path in enumerate(endpoint.get("reading_paths", ())):
            if not path.startswith("/") or set(path) & set("?#{"):
                cause = "must be a path such as /search, in which * is any one segment"
                yield Problem(f"reading_paths[{index}]", cause)

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return list(param_problems(endpoint, params))[:MAX_PROBLEMS]

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return super().check_login(login) if login.type == "basic" else ()

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if login.type == "password" and "login_steps" not in config:
            yield Problem("type", "needs a service with login_steps, which say where the password is typed")

    @classmethod
    def issuer(cls, type_: str, login_config: Config) -> Issuer | None:
        return Issuer([], LOGIN_SECONDS) if type_ == "password" else None

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        if login.type == "basic":
            return authentication.secrets_on_the_wire(login)
        return [login.secret, *(sessions.secrets_in(login.token) if login.token else ())]


def param_problems(endpoint: Config, params: Params) -> Iterator[Problem]:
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
    selectors = [step[kind], step.get("each", ""), step.get("frame", ""), *step.get("fields", {}).values()]
    if kind == "open":
        yield from (Problem(kind, text) for text in Address(step[kind]).problems())
    elif any(f"{{{name}}}" in selector for name in declared for selector in selectors):
        yield Problem(kind, "cannot hold a parameter, as those never become selectors; put it in an `open` or a `fill`")
    for name in _params_of(step):
        if name not in declared:
            yield Problem("", f"'{printable(name)}' is not a parameter{suggestion(name, declared)}")
        elif kind == "open" and name not in input_schema.get("required", ()):
            yield Problem(kind, f"{{{printable(name)}}} needs a value, so it must be a required parameter")


def kind_of(step: Config) -> str:
    return next(kind for kind in OPTIONS if kind in step)


def value_of(step: Config, params: Params) -> Any:
    """Return the value that a step enters, or None if its parameter was left out."""
    return params.get(step["param"]) if "param" in step else step["value"]


class Address:
    """The template of an `open` step, such as `/orders/{id}?tab={tab}` or `/#/orders/{id}`."""

    def __init__(self, template: str) -> None:
        self._parts = [part.partition("?") for part in template.split("#", 1)]
        self.placeholders = list(dict.fromkeys(PLACEHOLDER.findall(template)))

    def fill(self, params: Params) -> tuple[str, list[str]]:
        """The address, and the placeholders whose values would make it lead elsewhere."""
        texts = {name: scalar_text(params[name]) for name in self.placeholders}
        filled, unsafe = [], []
        for path, mark, query in self._parts:
            path, misleading = PathTemplate(path).fill({name: [text] for name, text in texts.items()})
            pieces = PLACEHOLDER.split(query)
            pieces[::2] = map(encode_literal, pieces[::2])
            pieces[1::2] = [quote(texts[name], safe="") for name in pieces[1::2]]
            filled.append(path + mark + "".join(pieces))
            unsafe += misleading
        return "#".join(filled), unsafe

    def problems(self) -> Iterator[str]:
        yield from template_problems(self._parts[0][0])
        pairs = (pair for _, _, query in self._parts for pair in query.split("&"))
        if any("{" in pair.partition("=")[0] for pair in pairs):
            yield "has a placeholder in the name of a query field; a parameter can only be a value"
