"""The `callback_` fields of an agent."""

from collections.abc import Iterator

from django.utils import timezone

from reach_base.addresses import url_problem
from reach_base.http.tls import ca_cert_problem
from reach_base.messages.webhook import secret_problem
from reach_base.problems import InvalidInput, Problem
from registry import callbacks
from registry.adapters.http.checks import proxy_problem
from registry.kinds.base import Document, Writing
from registry.kinds.secret_variables import SECRET, VARIABLE, from_environment
from registry.models import Agent
from registry.models.callbacks import Callbacks

_URL = {"type": "string", "minLength": 1, "maxLength": 2000}
_SETTINGS: Document = {
    "callback_urls": {"type": "array", "items": _URL, "uniqueItems": True, "maxItems": 20, "default": []},
    "callback_secret_env": VARIABLE,
    "callback_proxy": {"type": "string", "maxLength": 200, "default": ""},
    "callback_ca_cert": {"type": "string", "maxLength": 65536, "default": ""},
}
FIELDS = _SETTINGS | {"callback_secret": SECRET}
_CHECKS = {"callback_secret": secret_problem, "callback_proxy": proxy_problem, "callback_ca_cert": ca_cert_problem}


def problems(document: Document) -> Iterator[Problem]:
    for index, url in enumerate(document["callback_urls"]):
        if problem := _address_problem(url):
            yield Problem(f"callback_urls[{index}]", problem)
    for name, check in _CHECKS.items():
        if document.get(name) and (problem := check(document[name])):
            yield Problem(name, problem)
    if "callback_secret" in document and document["callback_secret_env"]:
        yield Problem("callback_secret", "cannot be given together with callback_secret_env")


def of(agent: Agent) -> Callbacks | None:
    return getattr(agent, "callbacks", None)


def save(agent: Agent, document: Document, writing: Writing) -> None:
    """Whatever waits for an address that goes, or for an agent that is disabled, is withdrawn."""
    config = {name: document[name] for name in _SETTINGS if document[name]}
    earlier = of(agent)
    if earlier:
        callbacks.withdraw(earlier, set(earlier.urls) - set(document["callback_urls"] if agent.enabled else ()))
    if not (config or "callback_secret" in document):
        Callbacks.objects.filter(agent=agent).delete()
        return
    row = earlier or Callbacks(agent=agent)
    stored = callbacks.read_secret(earlier) if earlier else None
    kept = stored if document["callback_secret_env"] in ("", row.config.get("callback_secret_env")) else None
    given = from_environment("agent", document, "callback_secret", writing, bool(kept), secret_problem)
    secret = document.get("callback_secret") or given or kept or ""
    if document["callback_urls"] and not secret:
        advice = "is required with callback_urls; in a manifest, name its variable in callback_secret_env"
        raise InvalidInput(Problem("callback_secret", advice))
    if (config, secret) != (row.config, stored):
        row.config, row.secret_set_at = config, row.secret_set_at if secret == stored else timezone.now()
        callbacks.save_with_secret(row, secret)


def _address_problem(url: str) -> str | None:
    if "?" in url or "#" in url:
        return "must not contain ? or #; addresses are shown and exported, and the signature is the credential"
    return url_problem(url) or (None if url.isascii() else "must hold only ASCII characters; percent-encode the rest")
