"""The settings of the notify adapter, and their checks."""

import base64
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from reach_base import exact_json
from reach_base.addresses import url_problem
from reach_base.http.messages import Origin
from reach_base.messages import SENDERS, Message, mail, webhook
from reach_base.messages.base import Envelope, Target
from reach_base.problems import Problem
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from reach_base.schemas import object_schema
from registry.adapters import errors, placeholders, servers
from registry.adapters.base import Config, Login, Params
from registry.adapters.fields import CA_CERT, PROXY, USER_AND_PASSWORD, choice, list_of, switch, text
from registry.adapters.http import checks

_MAIL_PORTS = {"smtp": mail.PORTS["starttls"], "smtps": mail.PORTS["tls"]}
_MAIL_FIELDS = ("from", "starttls", "recipient_domains")
# The credential types of each kind of channel. `signed_url` keeps the signing secret as its private key.
_LOGINS = {
    "email": ("basic",),
    **dict.fromkeys(("slack", "wecom"), ("url",)),
    **dict.fromkeys(("feishu", "dingtalk"), ("url", "signed_url")),
    "webhook": ("signed_url",),
}

CREDENTIALS = {"url": object_schema({}), "signed_url": object_schema({}), "basic": USER_AND_PASSWORD}
_SCHEMA = {
    "type": choice("Channel", "The kind of receiver.", *SENDERS),
    "url": text("Server", "Such as https://hooks.slack.com or smtp://mail.example. A bot's URL is a credential."),
    "from": text("Sender", "For email: the address that messages come from."),
    "recipient_domains": list_of(
        "Recipient domains",
        "For email: the domains in which a caller may choose the recipient.",
        {"type": "string", "minLength": 1},
    ),
    "starttls": switch(
        "Require STARTTLS", "For smtp://. When off, mail travels in clear and no password is sent.", default=True
    ),
    "ca_cert": CA_CERT,
    "proxy": PROXY,
}

EVENT = "agent.message"
_ENDPOINT = {
    "title": text("Title", "The heading or subject, with parameters in braces."),
    "text": text(
        "Text", "The message, with parameters in braces. Any other parameter is added as a line.", maxLength=20_000
    ),
    "to": text("Recipient", "For email: one address, or a parameter in braces."),
}


class NotifySettings(servers.ServerSettings):
    name = "notify"
    description = "A message to a chat group, a mail address or a signed webhook"
    service_schema = object_schema(_SCHEMA, "type", "url")
    endpoint_schema = object_schema(_ENDPOINT, "title")
    credential_schemas = CREDENTIALS

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config[name] for name in ("url", "proxy") if name in config]

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        return ["cannot be read, as this sends a message and reads are repeated freely"] if action == "read" else []

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        for name in ("proxy",) if is_mail(config) else _MAIL_FIELDS:
            if name in config:
                yield Problem(name, f"does not apply to a channel of type {config['type']}")
        if is_mail(config):
            yield from placeholders.problems_of(servers.Server.at, config["url"], _MAIL_PORTS)
            yield from servers.ca_cert_problems(config)
            if problem := mail.address_problem(config.get("from", "")):
                yield Problem("from", problem)
            return
        as_http = {"base_url": config["url"], **{name: config[name] for name in ("proxy", "ca_cert") if name in config}}
        problems = list(checks.service_problems(as_http))
        yield from (Problem(each.field.replace("base_url", "url"), each.message) for each in problems)
        if not problems and urlsplit(config["url"]).path.strip("/"):
            yield Problem("url", "must name only the server; the bot's whole URL is the credential's secret")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        used = {field: placeholders.names_in(template) for field, template in endpoint.items()}
        yield from placeholders.undeclared(used, input_schema)
        if "to" in endpoint and not used["to"] and (problem := mail.address_problem(endpoint["to"])):
            yield Problem("to", problem)

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterator[Problem]:
        if login.type not in (types := _LOGINS[config["type"]]):
            yield Problem("type", f"must be {' or '.join(types)} for a channel of type {config['type']}")
        elif is_mail(config):
            if _security(config) == "none":
                yield Problem("type", "needs a service with TLS, or the password would travel in clear")
            if not (login.secret + login.config["username"]).isascii():
                yield Problem("secret", "and the user name must hold only ASCII characters")
        elif problem := url_problem(login.secret):
            yield Problem("secret", f"is the bot's URL, and {problem}")
        elif not login.secret.isascii() or Origin.of(login.secret) != Origin.of(config["url"]):
            yield Problem("secret", f"must be an ASCII URL at the service's server, {config['url']}")
        elif config["type"] == "webhook" and (problem := webhook.secret_problem(login.private_key)):
            yield Problem("private_key", problem)

    @classmethod
    def secret_names(cls, type_: str, login_config: Config) -> list[str]:
        return ["secret", "private_key"] if type_ == "signed_url" else ["secret"]

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        if name == "private_key":
            return text("Signing secret", "What the bot or webhook checks each message with.")
        if type_ == "basic":
            return text("Password", "That of the mail server's user.")
        return text("Bot URL", "The whole URL that messages are posted to.")

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        if login.type == "basic":
            return [login.secret, base64.b64encode(f"\0{login.config['username']}\0{login.secret}".encode()).decode()]
        pieces = [piece for piece in re.split(r"[/?&=]", login.secret)[3:] if len(piece) >= DISTINCTIVE_LENGTH]
        # The others are words such as `services` and `access_token`.
        tokens = [piece for piece in pieces if not re.fullmatch(r"[a-z_-]{1,12}", piece)]
        return [login.secret, login.private_key, *tokens, *map(unquote, tokens)]

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return placeholders.problems_of(envelope_of, endpoint, params, "")


def is_mail(config: Config) -> bool:
    return config["type"] == "email"


def target_of(config: Config, login: Login | None) -> Target:
    """Build the sender's target. It checks the credential again, as its file may have changed. Raises `NoLogin`."""
    if login and (problem := next(NotifySettings.check_login_addresses(config, login), None)):
        raise errors.NoLogin(f"The credential is unusable: {problem}.", transient=False)
    ca_cert = config.get("ca_cert", "")
    if is_mail(config):
        server = servers.Server.at(config["url"], _MAIL_PORTS)
        return Target(
            host=server.host,
            port=server.port,
            security=_security(config),
            sender=config["from"],
            username=login.config["username"] if login else "",
            password=login.secret if login else "",
            ca_cert=ca_cert,
        )
    if login is None:
        raise errors.NoLogin("The service needs a credential, whose secret is the bot's URL.", transient=False)
    return Target(url=login.secret, secret=login.private_key, proxy=config.get("proxy", ""), ca_cert=ca_cert)


def _security(config: Config) -> str:
    if config["url"].startswith("smtps:"):
        return "tls"
    return "starttls" if config.get("starttls", True) else "none"


def envelope_of(endpoint: Config, params: Params, id_: str) -> Envelope:
    """Build the message from the parameters. Raises `InvalidInput`."""
    title, body, recipient = (placeholders.fill(endpoint.get(field, ""), params) for field in _ENDPOINT)
    # A relay reads `ann%elsewhere@here` and `elsewhere!ann@here` as routes to another domain.
    for name in placeholders.names_in(endpoint.get("to", "")):
        if mail.address_problem(recipient) or "%" in recipient or "!" in recipient:
            raise placeholders.invalid_field(name, "must make one plain ASCII address, such as ann@example.com")
    used = placeholders.names_in(*endpoint.values())
    facts = [("", line) for line in body.splitlines()]
    facts += [(name, exact_json.as_text(value)) for name, value in params.items() if name not in used]
    return Envelope(id_, EVENT, datetime.now(UTC), Message(title, tuple(facts), data=dict(params)), recipient)
