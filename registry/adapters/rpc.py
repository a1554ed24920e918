"""What JSON-RPC, XML-RPC and SOAP share: templates of arguments, and the meaning of fault codes."""

import re
from collections.abc import Iterable, Iterator
from email.message import Message
from http import HTTPStatus
from typing import Any

from reach_base.deadline import Deadline
from reach_base.http.messages import Response
from reach_base.problems import Problem, field_path, printable
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters import errors, placeholders
from registry.adapters.base import Attempt, Config, Login, Params, Target
from registry.adapters.fields import field, list_of, positive, text
from registry.adapters.http import config_schemas, outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.settings import HttpServiceSettings

_NOT_XML_TEXT = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_CRASH_CODES = re.compile(
    r"(?i)^5\d\d$|^(server|receiver|system)$|(server|system).?(error|fault|exception)|internal|unexpected|unhandled"
    r"|unknown.?(error|exception)|runtime|timed?.?out|deadline|(service|server).?unavailable|bad.?gateway"
)

# The request could not be read, or names no method that takes these arguments. Both protocols use these codes.
NEVER_RAN = (-32700, -32600, -32601, -32602)

METHOD = text("Method", "The method's full name, such as orders.get.")
ARGUMENTS = field(
    "array", "Arguments", "In order. The text {name} stands for that parameter, and anything else is fixed."
)
_CODE = {"type": "integer"}
_POSITION = positive("Position", "The secret is inserted among each call's arguments, here. The first is 1.")


def names_a_crash(code: Any) -> bool:
    """Whether a fault code suggests that the service failed, which it may have done after acting."""
    return bool(_CRASH_CODES.search(str(code)))


def in_doubt(**evidence: Any) -> errors.ServiceFault:
    """Make the error for a write's fault that is not known to be a refusal, and so may have come halfway through."""
    message = "The service reported an error, perhaps after it had acted: its code is not among the refusal_codes."
    return errors.ServiceFault(message, transient=False, **evidence)


def xml_text_problems(value: Any, path: placeholders.Path = ()) -> Iterator[Problem]:
    if isinstance(value, str) and _NOT_XML_TEXT.search(value):
        yield Problem(field_path(path), "holds a control character, which XML cannot carry")
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from xml_text_problems(key, (*path, key))
            yield from xml_text_problems(item, (*path, key))


def declared_charset(response: Response) -> str | None:
    header = Message()
    header["Content-Type"] = response.headers.get("content-type", "")
    return header.get_content_charset()


def service_schema(protocol: str) -> dict[str, Any]:
    return config_schemas.service_schema(
        f"{protocol} URL",
        "Where calls are posted, such as https://erp.example/rpc.",
        refusal_codes=list_of("Refusal codes", "Fault codes that always mean no, with nothing done.", _CODE),
        login_codes=list_of("Login codes", "Fault codes that mean a refused credential.", _CODE),
    )


class RpcSettings(HttpServiceSettings):
    credential_schemas = HttpServiceSettings.credential_schemas | {
        "argument": object_schema({"position": _POSITION}, "position")
    }

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return Target(cls.server(config), (endpoint["method"].lower(),))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        if "arguments" not in endpoint:
            return []
        template = endpoint["arguments"]
        unmatched = placeholders.declaration_problems({"arguments": names_used(template)}, input_schema)
        return [*unmatched, *fixed_secrets(template, "arguments")]

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        return True

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        used = set(names_used(endpoint["arguments"])) if "arguments" in endpoint else params.keys()
        return [Problem(printable(name), "has no place among the arguments") for name in params if name not in used]

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type != "argument":
            return super().check_login(login)
        return [] if login.secret.isprintable() else [Problem("secret", "must not contain control characters")]


class RpcAdapter(RpcSettings, OverHttp):
    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        try:
            super().probe(login, deadline, path)
        except errors.ServiceFault as error:
            # That is how many of these servers say that they take only POST.
            if path or error.status != HTTPStatus.NOT_IMPLEMENTED:
                raise

    def fault(self, code: Any, body: Any, response: Response, *, crashed: bool, read_only: bool) -> errors.AdapterError:
        """Choose the error for a fault, from its code, the HTTP status and the service's lists of codes."""
        if response.status == HTTPStatus.UNAUTHORIZED or response.is_throttling:
            return outcomes.status_error(response)
        evidence: dict[str, Any] = {"status": response.status, "body": body}
        if code in self.config.get("login_codes", ()):
            return errors.AuthenticationRefused("The service did not accept the credential.", **evidence)
        if code not in self.config.get("refusal_codes", ()):
            if crashed or names_a_crash(code):
                return errors.ServiceFault("The service failed while it ran the method.", **evidence)
            if not (read_only or code in NEVER_RAN or outcomes.vouches_for_fault(response.status)):
                return in_doubt(**evidence)
        return errors.BusinessRefusal("The service refused the call.", **evidence)


def with_secret(arguments: list[Any] | dict[str, Any], attempt: Attempt) -> list[Any] | dict[str, Any]:
    """Insert the secret among the arguments, if the credential is of type `argument`."""
    if not attempt.login or attempt.login.type != "argument":
        return arguments
    before = int(attempt.login.config["position"]) - 1
    if isinstance(arguments, dict) or len(arguments) < before:
        message = f"The credential is argument {before + 1}, so the endpoint must list {before} arguments before it."
        raise errors.NotSent(message, code="invalid_credential", transient=False)
    return [*arguments[:before], attempt.login.secret, *arguments[before:]]


def filled(template: Any, params: Params) -> Any:
    """Fill a template. A missing parameter is left out of an object or a list's end, and is null elsewhere."""

    def missing(item: Any) -> bool:
        return (name := _name_in(item)) is not None and name not in params

    if isinstance(template, dict):
        return {key: filled(item, params) for key, item in template.items() if not missing(item)}
    if isinstance(template, list):
        given = max((place + 1 for place, item in enumerate(template) if not missing(item)), default=0)
        return [filled(item, params) for item in template[:given]]
    return template if (name := _name_in(template)) is None else params.get(name)


def names_used(template: Any) -> list[str]:
    return [name for _, item in placeholders.leaves(template) if (name := _name_in(item))]


def fixed_secrets(template: Any, setting: str) -> Iterator[Problem]:
    """Report fixed values whose keys look like those of secrets."""
    for path, item in placeholders.leaves(template, (setting,)):
        if isinstance(path[-1], str) and looks_secret(path[-1]) and not _name_in(item):
            yield Problem(field_path(path), "looks like a secret; put it in a credential, which is encrypted")


def _name_in(item: Any) -> str | None:
    return placeholders.sole_name(item) if isinstance(item, str) else None
