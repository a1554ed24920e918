"""The credentials that go inside the envelope."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from lxml import etree
from zeep.wsse import UsernameToken
from zeep.wsse.utils import WSU, get_security_header

from reach_base.problems import Problem
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters.base import Login
from registry.adapters.fields import SCALAR, USER_NAME, list_of, option, switch, table
from registry.adapters.rpc import xml_text_problems

# What servers allow by default.
TIMESTAMP_LIFE = timedelta(minutes=5)
_DIGEST = re.compile(rb'#PasswordDigest">([^<]+)<')

_WSSE = {
    "username": USER_NAME,
    "password_type": option("Password type", "How the password is sent.", "text", "digest"),
    "timestamp": switch(
        "Timestamp", "Add a timestamp that expires in five minutes, as WCF services require.", default=False
    ),
}
_HEADER = {
    "fields": list_of(
        "Fields",
        "The header that holds the secret, or its field: AuthHeader.Password. "
        "For several, the secret has a word for each, in order.",
        {"type": "string", "minLength": 1},
        minItems=1,
    ),
    "values": table("Other fields", "Sent beside it and not secret, such as AuthHeader.User.", SCALAR),
}
SCHEMAS = {"wsse": object_schema(_WSSE, "username"), "soap_header": object_schema(_HEADER, "fields")}


def login_problems(login: Login) -> list[Problem]:
    problems = list(xml_text_problems({"secret": login.secret, "config": dict(login.config)}))
    if login.type == "soap_header" and len(secrets_of(login)) != len(login.config["fields"]):
        problems.append(Problem("secret", "must have one word for each of config.fields, with spaces between"))
    shown = filter(looks_secret, (name.rpartition(".")[2] for name in login.config.get("values", {})))
    return problems + [Problem(f"config.values.{name}", "looks like a secret; list it in fields") for name in shown]


def secrets_of(login: Login) -> list[str]:
    return login.secret.split() if len(login.config.get("fields", ())) > 1 else [login.secret]


def header_fields(login: Login | None) -> dict[str, Any]:
    """Return the header values of a `soap_header` credential, by dotted path."""
    if not login or login.type != "soap_header":
        return {}
    return {**login.config.get("values", {}), **dict(zip(login.config["fields"], secrets_of(login), strict=False))}


def add_username_token(envelope: Any, login: Login) -> None:
    security = get_security_header(envelope)
    security.set(etree.QName(etree.QName(envelope).namespace, "mustUnderstand"), "1")
    if login.config.get("timestamp"):
        now = datetime.now(UTC)
        created, expires = (f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in (now, now + TIMESTAMP_LIFE))
        security.append(WSU.Timestamp(WSU.Created(created), WSU.Expires(expires)))
    digest = login.config.get("password_type") == "digest"
    UsernameToken(login.config["username"], login.secret, use_digest=digest, zulu_timestamp=True).apply(envelope, {})


def digests_in(request: bytes) -> list[str]:
    """Find a request's password digests, to mask them: with its nonce, one can be replayed or cracked."""
    return [digest.decode() for digest in _DIGEST.findall(request)]
