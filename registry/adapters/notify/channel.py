"""A service's settings and credential, as the senders want them."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from reach_base.addresses import url_problem
from reach_base.http.messages import Origin
from reach_base.messages import SENDERS, mail, webhook
from reach_base.messages.base import Target
from reach_base.problems import Problem
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from reach_base.schemas import object_schema
from registry.adapters import placeholders, servers
from registry.adapters.base import Config, Login
from registry.adapters.errors import NoLogin
from registry.adapters.http import checks
from registry.adapters.http.config_schemas import SERVICE, choice, text
from registry.adapters.servers import Server

_MAIL_PORTS = {"smtp": mail.PORTS["starttls"], "smtps": mail.PORTS["tls"]}
_MAIL_FIELDS = ("from", "starttls", "recipient_domains")
# The credential types of each kind of channel. `signed_url` keeps the signing secret as its private key.
_LOGINS = {
    "email": ("basic",),
    **dict.fromkeys(("slack", "wecom"), ("url",)),
    **dict.fromkeys(("feishu", "dingtalk"), ("url", "signed_url")),
    "webhook": ("signed_url",),
}

CREDENTIALS = {"url": object_schema({}), "signed_url": object_schema({}), "basic": servers.USER_AND_PASSWORD}
SCHEMA = object_schema(
    {
        "type": choice("Channel", "The kind of receiver.", *SENDERS),
        "url": text("Server", "Such as https://hooks.slack.com or smtp://mail.example. A bot's URL is a credential."),
        "from": text("Sender", "For email: the address that messages come from."),
        "recipient_domains": {
            "title": "Recipient domains",
            "description": "For email: the domains in which a caller may choose the recipient.",
            "type": "array",
            "items": {"type": "string", "minLength": 1},
        },
        "starttls": {
            "title": "Require STARTTLS",
            "description": "For smtp://. When off, mail travels in clear and no password is sent.",
            "type": "boolean",
            "default": True,
        },
        "ca_cert": servers.CA_CERT,
        "proxy": SERVICE["properties"]["proxy"],
    },
    *("type", "url"),
)


def is_mail(config: Config) -> bool:
    return config["type"] == "email"


def service_problems(config: Config) -> Iterator[Problem]:
    for name in ("proxy",) if is_mail(config) else _MAIL_FIELDS:
        if name in config:
            yield Problem(name, f"does not apply to a channel of type {config['type']}")
    if is_mail(config):
        yield from placeholders.problems_of(Server.at, config["url"], _MAIL_PORTS) + servers.ca_cert_problems(config)
        if problem := mail.address_problem(config.get("from", "")):
            yield Problem("from", problem)
        return
    as_http = {"base_url": config["url"], **{name: config[name] for name in ("proxy", "ca_cert") if name in config}}
    problems = [
        Problem(each.field.replace("base_url", "url"), each.message) for each in checks.service_problems(as_http)
    ]
    yield from problems
    if not problems and urlsplit(config["url"]).path.strip("/"):
        yield Problem("url", "must name only the server; the bot's whole URL is the credential's secret")


def login_problems(config: Config, login: Login) -> Iterator[Problem]:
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


def secrets_of(login: Login) -> list[str]:
    if login.type == "basic":
        return [login.secret, base64.b64encode(f"\0{login.config['username']}\0{login.secret}".encode()).decode()]
    pieces = [piece for piece in re.split(r"[/?&=]", login.secret)[3:] if len(piece) >= DISTINCTIVE_LENGTH]
    # The others are words such as `services` and `access_token`.
    tokens = [piece for piece in pieces if not re.fullmatch(r"[a-z_-]{1,12}", piece)]
    return [login.secret, login.private_key, *tokens, *map(unquote, tokens)]


def target_of(config: Config, login: Login | None) -> Target:
    """Checks the login again, as the secret may come from a file that has changed. Raises `NoLogin`."""
    if login and (problem := next(login_problems(config, login), None)):
        raise NoLogin(f"The credential is unusable: {problem}.", transient=False)
    ca_cert = config.get("ca_cert", "")
    if is_mail(config):
        server = Server.at(config["url"], _MAIL_PORTS)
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
        raise NoLogin("The service needs a credential, whose secret is the bot's URL.", transient=False)
    return Target(url=login.secret, secret=login.private_key, proxy=config.get("proxy", ""), ca_cert=ca_cert)


def _security(config: Config) -> str:
    if config["url"].startswith("smtps:"):
        return "tls"
    return "starttls" if config.get("starttls", True) else "none"
