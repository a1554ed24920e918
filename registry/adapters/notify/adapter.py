"""The notify adapter: writes a message from the parameters and hands it to a sender, once."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.errors import TransportError
from reach_base.messages import SENDERS, Message, mail, posting
from reach_base.messages.base import Envelope, Outcome, SendFailed
from reach_base.messages.text import CUT, TITLE_BYTES, VALUE_BYTES, title_of
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters import placeholders, servers
from registry.adapters.base import Adapter, Attempt, Config, Login, Reply
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    Throttled,
)
from registry.adapters.http import outcomes
from registry.adapters.http.config_schemas import text
from registry.adapters.notify import channel

EVENT = "agent.message"
_ENDPOINT = {
    "title": text("Title", "The heading or subject, with parameters in braces."),
    "text": text("Text", "The message, with parameters in braces. Any other parameter is added as a line.")
    | {"maxLength": 20_000},
    "to": text("Recipient", "For email: one address, or a parameter in braces."),
}
_ERRORS: dict[Outcome, type[AdapterError]] = {
    Outcome.NOT_SENT: NotSent,
    Outcome.LOGIN_REFUSED: AuthenticationRefused,
    Outcome.REFUSED: BusinessRefusal,
    Outcome.THROTTLED: Throttled,
    Outcome.UNKNOWN: NoAnswer,
}


class NotifyAdapter(Adapter):
    name = "notify"
    description = "A message to a chat group, a mail address or a signed webhook"
    service_schema = channel.SCHEMA
    endpoint_schema = object_schema(_ENDPOINT, "title")
    credential_schemas = channel.CREDENTIALS
    keeps_deadline = True

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config[name] for name in ("url", "proxy") if name in config]

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        return ["cannot be read, as this sends a message and reads are repeated freely"] if action == "read" else []

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return list(channel.service_problems(config))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        used = {field: placeholders.names_in(template) for field, template in endpoint.items()}
        yield from placeholders.undeclared(used, input_schema)
        if "to" in endpoint and not used["to"] and (problem := mail.address_problem(endpoint["to"])):
            yield Problem("to", problem)

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return servers.login_problems(login)

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        return list(channel.login_problems(config, login))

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
        return channel.secrets_of(login)

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return placeholders.problems_of(_envelope, endpoint, params, "")

    def execute(self, attempt: Attempt) -> Reply:
        sender, target = SENDERS[self.config["type"]], channel.target_of(self.config, attempt.login)
        envelope = _envelope(attempt.endpoint, attempt.params, attempt.idempotency_key or uuid.uuid4().hex)
        self._check_recipient(attempt.endpoint, envelope.recipient)
        if sender.shown:
            _refuse_if_cut(envelope.message, title_of(envelope.message) + sender.shown(envelope.message))
        with _explained(attempt.deadline):
            sender.send(target, envelope, attempt.deadline)
        return Reply({"sent": True, "id": envelope.id})

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """A bot can be asked nothing without posting to its group, so for those this only connects."""
        target = channel.target_of(self.config, login)
        if channel.is_mail(self.config):
            with _explained(deadline):
                mail.check(target, deadline)
            return
        try:
            with closing(posting.transport_to(target)) as transport:
                transport.open_connection(deadline)
        except TransportError as error:
            raise outcomes.transport_error(error) from None

    def _check_recipient(self, endpoint: Config, recipient: str) -> None:
        if channel.is_mail(self.config) != bool(recipient):
            raise NotSent("An endpoint must have `to` for email, and only then.", code="bad_endpoint", transient=False)
        domains = [domain.lower() for domain in self.config.get("recipient_domains", ())]
        if placeholders.names_in(endpoint.get("to", "")) and recipient.partition("@")[2].lower() not in domains:
            allowed = ", ".join(domains) or "none, as the service has no recipient_domains"
            raise BusinessRefusal(f"The recipient is outside the allowed domains: {allowed}.", code="recipient_refused")


def _envelope(endpoint: Config, params: Mapping[str, Any], id_: str) -> Envelope:
    """Raises `InvalidInput`."""
    title, body, recipient = (placeholders.fill(endpoint.get(field, ""), params) for field in _ENDPOINT)
    # A relay reads `ann%elsewhere@here` and `elsewhere!ann@here` as routes to another domain.
    for name in placeholders.names_in(endpoint.get("to", "")):
        if mail.address_problem(recipient) or "%" in recipient or "!" in recipient:
            raise placeholders.unfit(name, "must make one plain ASCII address, such as ann@example.com")
    used = placeholders.names_in(*endpoint.values())
    facts = [("", line) for line in body.splitlines()]
    facts += [(name, exact_json.as_text(value)) for name, value in params.items() if name not in used]
    return Envelope(id_, EVENT, datetime.now(UTC), Message(title, tuple(facts), data=dict(params)), recipient)


def _refuse_if_cut(message: Message, shown: str) -> None:
    given = [message.title, *(part for fact in message.facts for part in fact)]
    if shown.count(CUT) > sum(part.count(CUT) for part in given):
        limits = f"{TITLE_BYTES} bytes in the title and {VALUE_BYTES:,} in a line"
        cause = f"The message is too long for this channel. At most it takes {limits}."
        raise BusinessRefusal(cause, code="message_too_long")


@contextmanager
def _explained(deadline: Deadline) -> Iterator[None]:
    try:
        yield
    except SendFailed as error:
        code = "timeout" if deadline.passed() else None
        kind = _ERRORS[error.outcome]
        transient = kind.transient and not error.permanent
        raise kind(str(error), code=code, transient=transient, retry_after=error.retry_after) from None
