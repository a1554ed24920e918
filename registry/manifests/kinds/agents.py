"""The `agents` section of a manifest, with its `callback_` fields."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.utils import timezone

from reach_base.addresses import url_problem
from reach_base.http.tls import ca_cert_problem
from reach_base.messages.webhook import secret_problem
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
from registry import callbacks
from registry.adapters.http.checks import proxy_problem
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, Document, Kind, WriteContext
from registry.manifests.kinds.proxy_logins import ProxyLoginFields
from registry.manifests.kinds.resilience import RATE_LIMIT
from registry.models import Agent, Callbacks

_URL = {"type": "string", "minLength": 1, "maxLength": 2000}
PROXY_LOGIN = ProxyLoginFields("callback_proxy")
_SETTINGS: Document = {
    "callback_urls": {"type": "array", "items": _URL, "uniqueItems": True, "maxItems": 20, "default": []},
    "callback_secret_env": base.VARIABLE,
    "callback_proxy": {"type": "string", "maxLength": 200, "default": ""},
    **PROXY_LOGIN.settings,
    "callback_ca_cert": {"type": "string", "maxLength": 65536, "default": ""},
}
FIELDS = _SETTINGS | dict.fromkeys(("callback_secret", PROXY_LOGIN.password), base.SECRET)
_CHECKS = {"callback_secret": secret_problem, "callback_proxy": proxy_problem, "callback_ca_cert": ca_cert_problem}
_END_USERS = {"type": "string", "pattern": r"^(\*|user:.{1,200}|group:.{1,64})$"}


def _callbacks_of(agent: Agent) -> Callbacks | None:
    return getattr(agent, "callbacks", None)


def _save_callbacks(agent: Agent, document: Document, context: WriteContext) -> None:
    """Store the `callback_` fields, and withdraw what is queued for a removed address or a disabled agent."""
    config = {name: document[name] for name in _SETTINGS if document[name]}
    earlier = _callbacks_of(agent)
    if earlier:
        callbacks.withdraw(earlier, set(earlier.urls) - set(document["callback_urls"] if agent.enabled else ()))
    if not (config or "callback_secret" in document):
        Callbacks.objects.filter(agent=agent).delete()
        return
    row = earlier or Callbacks(agent=agent)
    stored = callbacks.read_secrets(earlier) if earlier else None
    signing, password = stored or callbacks.Secrets()
    kept = signing if document["callback_secret_env"] in ("", row.config.get("callback_secret_env")) else None
    given = base.from_environment("agent", document, "callback_secret", context, bool(kept), secret_problem)
    secret = document.get("callback_secret") or given or kept or ""
    if document["callback_urls"] and not secret:
        advice = "is required with callback_urls; in a manifest, name its variable in callback_secret_env"
        raise InvalidInput(Problem("callback_secret", advice))
    secrets = callbacks.Secrets(secret, PROXY_LOGIN.password_of("agent", document, row.config, password, context))
    if (config, secrets) != (row.config, stored):
        row.config, row.secret_set_at = config, row.secret_set_at if secrets == stored else timezone.now()
        callbacks.save_with_secrets(row, secrets)


def _address_problem(url: str) -> str | None:
    if "?" in url or "#" in url:
        return "must not contain ? or #; addresses are shown and exported, and the signature is the credential"
    return url_problem(url) or (None if url.isascii() else "must hold only ASCII characters; percent-encode the rest")


class AgentKind(Kind[Agent]):
    section = "agents"
    label = "agent"
    model = Agent
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "type": base.OPTIONAL_NAME,
            "personal_keys": {"type": "array", "items": _END_USERS, "maxItems": 1000, "default": []},
            "enabled": {"type": "boolean", "default": True},
            "requires_user": {"type": "boolean", "default": False},
            "rate_limit": RATE_LIMIT,
            **FIELDS,
        },
        "name",
    )
    columns = ("name", "description", "type", "enabled", "requires_user", "rate_limit", "personal_keys")

    def rows(self) -> QuerySet[Agent]:
        return Agent.objects.select_related("callbacks")

    def check(self, document: Document) -> Iterator[Problem]:
        for index, url in enumerate(document["callback_urls"]):
            if problem := _address_problem(url):
                yield Problem(f"callback_urls[{index}]", problem)
        for name, check in _CHECKS.items():
            if document.get(name) and (problem := check(document[name])):
                yield Problem(name, problem)
        if "callback_secret" in document and document["callback_secret_env"]:
            yield Problem("callback_secret", "cannot be given together with callback_secret_env")
        yield from PROXY_LOGIN.problems(document)

    def related_values(self, row: Agent) -> Document:
        return own.config if (own := _callbacks_of(row)) else {}

    def state(self, row: Agent) -> Document:
        set_at = own.secret_set_at if (own := _callbacks_of(row)) else None
        return self.document(row) | ({"callback_secret_set_at": set_at.isoformat()} if set_at else {})

    def save(self, row: Agent, document: Document, context: WriteContext) -> None:
        super().save(row, document, context)
        _save_callbacks(row, document, context)

    def after_change(self, row: Agent, context: WriteContext) -> None:
        if own := _callbacks_of(row):
            callbacks.retry_now(own)

    def delete(self, row: Agent) -> None:
        if own := _callbacks_of(row):
            callbacks.withdraw(own, own.urls)
        row.delete()

    def warnings(self) -> Iterator[str]:
        for row in self.rows().filter(callbacks__isnull=False):
            if callbacks.read_secret(row.callbacks) is None:
                yield f"agent {row} gets no callbacks until their secret is given again"
