"""How each type of credential is presented."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

from reach_base.problems import Problem
from registry.adapters.base import Login
from registry.adapters.http.names import header_name_problem


@dataclass(frozen=True, repr=False)
class Presented:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)


def present(login: Login | None) -> Presented:
    if login is None:
        return Presented()
    if login.type == "basic":
        return Presented({"Authorization": f"Basic {_basic_token(login)}"})
    if login.type == "bearer":
        return Presented({"Authorization": f"Bearer {login.secret}"})
    key = {login.config["name"]: login.config.get("prefix", "") + login.secret}
    return Presented(query=key) if _in_query(login) else Presented(headers=key)


def secrets_on_the_wire(login: Login) -> list[str]:
    return [login.secret, _basic_token(login)] if login.type == "basic" else [login.secret]


def login_problems(login: Login) -> Iterator[Problem]:
    in_header = login.type != "basic" and not _in_query(login)
    texts = {"secret": login.secret} | {f"config.{name}": text for name, text in login.config.items()}
    for name, text in texts.items():
        if not text.isprintable():
            yield Problem(name, "must not contain line breaks or control characters")
        elif in_header and not text.isascii():
            yield Problem(name, "goes in a header, so it can hold only ASCII text")
    if in_header and (not login.secret or login.secret != login.secret.strip(" ")):
        yield Problem("secret", "goes in a header, so it cannot be empty, or start or end with a space")
    if in_header and login.config.get("prefix", "").startswith(" "):
        yield Problem("config.prefix", "goes in a header, so it cannot start with a space")
    if in_header and login.type == "api_key" and (problem := header_name_problem(login.config["name"])):
        yield Problem("config.name", problem)
    if ":" in login.config.get("username", ""):
        yield Problem("config.username", "must not contain a colon, which is what ends it")


def _in_query(login: Login) -> bool:
    return login.config.get("location") == "query"


def _basic_token(login: Login) -> str:
    return base64.b64encode(f"{login.config['username']}:{login.secret}".encode()).decode()
