"""The notify adapter: builds a message from the parameters, and hands it to a sender once."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from reach_base.deadline import Deadline
from reach_base.messages import SENDERS, mail, posting
from reach_base.messages.base import Outcome, SendFailed, Target
from reach_base.messages.text import CUT, TITLE_BYTES, VALUE_BYTES, title_of
from registry.adapters import placeholders
from registry.adapters.base import Adapter, Attempt, Config, Login, Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NoAnswer, NotSent, Throttled
from registry.adapters.http import outcomes
from registry.adapters.notify import settings

_ERRORS: dict[Outcome, type[AdapterError]] = {
    Outcome.NOT_SENT: NotSent,
    Outcome.LOGIN_REFUSED: AuthenticationRefused,
    Outcome.REFUSED: BusinessRefusal,
    Outcome.THROTTLED: Throttled,
    Outcome.UNKNOWN: NoAnswer,
}


class NotifyAdapter(settings.NotifySettings, Adapter):
    keeps_deadline = True

    def execute(self, attempt: Attempt) -> Reply:
        sender, target = SENDERS[self.config["type"]], self._target(attempt.login)
        envelope = settings.envelope_of(attempt.endpoint, attempt.params, attempt.idempotency_key or uuid.uuid4().hex)
        self._check_recipient(attempt.endpoint, envelope.recipient)
        if sender.shown:
            message = envelope.message
            shown = title_of(message) + sender.shown(message)
            given = [message.title, *(part for fact in message.facts for part in fact)]
            if shown.count(CUT) > sum(part.count(CUT) for part in given):
                limits = f"{TITLE_BYTES} bytes in the title and {VALUE_BYTES:,} in a line"
                cause = f"The message is too long for this channel. At most it takes {limits}."
                raise BusinessRefusal(cause, code="message_too_long")
        with _translating_errors(attempt.deadline):
            sender.send(target, envelope, attempt.deadline)
        return Reply({"sent": True, "id": envelope.id})

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Check the mail server, or only connect to a bot, which cannot be asked anything without posting."""
        target = self._target(login)
        if settings.is_mail(self.config):
            with _translating_errors(deadline):
                mail.check(target, deadline)
            return
        with outcomes.translating_errors(), closing(posting.transport_to(target)) as transport:
            transport.open_connection(deadline)

    def _target(self, login: Login | None) -> Target:
        return replace(settings.target_of(self.config, login), proxy_login=self.limits.proxy_login)

    def _check_recipient(self, endpoint: Config, recipient: str) -> None:
        if settings.is_mail(self.config) != bool(recipient):
            raise NotSent("An endpoint must have `to` for email, and only then.", code="bad_endpoint", transient=False)
        domains = [domain.lower() for domain in self.config.get("recipient_domains", ())]
        if placeholders.names_in(endpoint.get("to", "")) and recipient.partition("@")[2].lower() not in domains:
            allowed = ", ".join(domains) or "none, as the service has no recipient_domains"
            raise BusinessRefusal(f"The recipient is outside the allowed domains: {allowed}.", code="recipient_refused")


@contextmanager
def _translating_errors(deadline: Deadline) -> Iterator[None]:
    try:
        yield
    except SendFailed as error:
        code = "timeout" if deadline.passed() else None
        kind = _ERRORS[error.outcome]
        transient = kind.transient and not error.permanent
        raise kind(str(error), code=code, transient=transient, retry_after=error.retry_after) from None
