"""The `channels` section of a manifest."""

from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

from audit.alerts import outbox
from audit.models import Alert
from reach_base.addresses import url_problem
from reach_base.http.tls import ca_cert_problem
from reach_base.messages import mail, webhook
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
from registry import channels
from registry.adapters.http.checks import proxy_problem
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, BrokenRow, Document, Kind, WriteContext, all_names, no_such
from registry.manifests.kinds.proxy_logins import ProxyLoginFields
from registry.models import Channel, Service

PROXY_LOGIN = ProxyLoginFields("proxy")
SECRETS = ("url", "secret", "password", PROXY_LOGIN.password)
_LINE = {"type": "string", "maxLength": 200, "default": ""}
_LIST = {"type": "array", "uniqueItems": True, "default": []}
_EVENT = {"type": "string", "enum": sorted(set(channels.SUBSCRIPTIONS.values()))}
_SETTINGS: Document = {
    "min_severity": {"enum": Alert.Severity.values, "default": Alert.Severity.INFO.value},
    "url_env": base.VARIABLE,
    "secret_env": base.VARIABLE,
    "proxy": _LINE,
    **PROXY_LOGIN.settings,
    "host": _LINE,
    "port": {"type": "integer", "minimum": 1, "maximum": 65535},
    "security": {"enum": list(mail.PORTS), "default": "starttls"},
    "username": _LINE,
    "password_env": base.VARIABLE,
    "from": _LINE,
    "to": _LIST | {"items": {"type": "string", "maxLength": 254}, "maxItems": 50},
    "ca_cert": {"type": "string", "maxLength": 65536, "default": ""},
}
_SHARED = ("min_severity", "ca_cert")
_UNSIGNED = ("url", "url_env", "proxy", *PROXY_LOGIN.settings, PROXY_LOGIN.password, *_SHARED)
_SIGNED = (*_UNSIGNED, "secret", "secret_env")
# The settings and secrets that each type has.
FIELDS = {
    "email": ("host", "port", "security", "username", "password", "password_env", "from", "to", *_SHARED),
    **dict.fromkeys(("slack", "wecom"), _UNSIGNED),
    **dict.fromkeys(("feishu", "dingtalk", "webhook"), _SIGNED),
}


class ChannelKind(Kind[Channel]):
    section = "channels"
    label = "channel"
    model = Channel
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "type": {"enum": Channel.Type.values},
            "enabled": {"type": "boolean", "default": True},
            "events": _LIST | {"items": _EVENT, "default": ["approvals"]},
            "services": _LIST | {"items": NAME},
            **_SETTINGS,
            **dict.fromkeys(SECRETS, base.SECRET),
        },
        *("name", "type"),
    )
    columns = ("name", "description", "type", "enabled", "events", "services")

    def check(self, document: Document) -> Iterator[Problem]:
        for name in (*_given_settings(document), *(name for name in SECRETS if name in document)):
            if name not in FIELDS[document["type"]]:
                yield Problem(name, f"does not apply to a channel of type {document['type']}")
            elif document.get(f"{name}_env") and name != PROXY_LOGIN.password:
                yield Problem(name, f"cannot be given together with {name}_env")
            elif problem := _value_problem(document["type"], name, document[name]):
                yield Problem(name, problem)
        if document["type"] == Channel.Type.EMAIL:
            yield from (Problem(name, "is required for email") for name in ("host", "from") if not document[name])
            for index, address in enumerate(document["to"]):
                if problem := mail.address_problem(address):
                    yield Problem(f"to[{index}]", problem)
            if document["username"] and document["security"] == "none":
                yield Problem("security", "must be starttls or tls, or the password would travel in clear")
            if not document["username"] and ("password" in document or document["password_env"]):
                yield Problem("username", "is required with a password")
        else:
            yield from PROXY_LOGIN.problems(document)

    def related_values(self, row: Channel) -> Document:
        return row.config

    def state(self, row: Channel) -> Document:
        return self.document(row) | {"secrets_set_at": row.secrets_set_at and row.secrets_set_at.isoformat()}

    def save(self, row: Channel, document: Document, context: WriteContext) -> None:
        if row.pk and row.type != document["type"]:
            raise InvalidInput(Problem("type", "cannot be changed; add a new channel instead"))
        old_password = (channels.read_secrets(row) or {}).get("password") if row.pk else None
        earlier, row.config = row.config, _given_settings(document)
        # Read under the new settings, so a password given for another mail server is not among them.
        stored = channels.read_secrets(row) if row.pk else None
        secrets = {}
        for name, required in _secrets_of(document).items():
            variable = document[f"{name}_env"]
            kept = (stored or {}).get(name) if variable in ("", earlier.get(f"{name}_env")) else None
            check = partial(_value_problem, document["type"], name)
            given = document.get(name) or base.from_environment(self.label, document, name, context, bool(kept), check)
            if stored is None and variable and given and given == old_password:
                _follow_to_new_server(row, variable, context)
            if value := given or kept:
                secrets[name] = value
            elif required:
                again = "must be entered again" if row.pk and stored is None else "is required"
                raise InvalidInput(Problem(name, f"{again}; in a manifest, name its variable in {name}_env"))
        old = stored or {}
        # The stored address, and not the row's, says which proxy a password was given for.
        given_for = earlier | {"proxy": old.get("proxy")}
        if password := PROXY_LOGIN.password_of(self.label, document, given_for, old.get("proxy_password", ""), context):
            secrets |= {"proxy_password": password, "proxy": document["proxy"]}
        super().save(row, document, context)
        if secrets != stored:
            channels.store_secrets(row, secrets)

    def after_change(self, row: Channel, context: WriteContext) -> None:
        (outbox.end_pause if row.enabled else outbox.withdraw_all)(row.name)

    def delete(self, row: Channel) -> None:
        outbox.withdraw_all(row.name)
        row.delete()

    def broken_rows(self) -> Iterator[BrokenRow]:
        """Refuse to lose a service that a channel lists. An empty list would mean every service."""
        services = all_names(Service)
        for row in self.rows():
            for name in sorted(set(row.services) - services):
                yield BrokenRow(row, no_such("service", name, "services", services))

    def warnings(self) -> Iterator[str]:
        for row in self.rows():
            if channels.read_secrets(row) is None:
                yield f"channel {row} is unusable until its secrets are given again"


def _follow_to_new_server(row: Channel, variable: str, context: WriteContext) -> None:
    """Note that the old password goes to a new mail server. An unattended change is refused, as nobody decided that."""
    if context.unattended:
        cause = f"{variable} holds the password of another mail server; to send it to this one, run `reach apply`"
        raise InvalidInput(Problem("password_env", cause))
    context.notes.append(f"the password of channel {row} now goes to another mail server, {row.config['host']}")


def _given_settings(document: Document) -> Document:
    return {name: document[name] for name, rule in _SETTINGS.items() if document.get(name) != rule.get("default")}


def _secrets_of(document: Document) -> dict[str, bool]:
    """Map each secret that this channel can have to whether it is required."""
    if document["type"] == Channel.Type.EMAIL:
        return {"password": True} if document["username"] else {}
    signing = {"secret": document["type"] == Channel.Type.WEBHOOK} if "secret" in FIELDS[document["type"]] else {}
    return {"url": True} | signing


def _value_problem(channel_type: str, name: str, value: str) -> str | None:
    if name == "secret" and channel_type == Channel.Type.WEBHOOK:
        return webhook.secret_problem(value)
    return _CHECKS[name](value) if name in _CHECKS else None


def _ascii_problem(value: str) -> str | None:
    return None if value.isascii() and value.isprintable() else "must hold only printable ASCII characters"


def _host_problem(host: str) -> str | None:
    url = f"http://[{host}]" if host.count(":") > 1 else f"http://{host}"
    problem = _ascii_problem(host) or url_problem(url)
    return problem or (None if urlsplit(url).hostname == host.lower() else "must be a host name and nothing more")


_CHECKS: dict[str, Callable[[str], str | None]] = {
    "url": lambda url: url_problem(url) or _ascii_problem(url),
    "proxy": proxy_problem,
    "ca_cert": ca_cert_problem,
    "host": _host_problem,
    "from": mail.address_problem,
    # smtplib can log in with nothing else.
    "username": _ascii_problem,
    "password": _ascii_problem,
}
