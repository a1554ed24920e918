"""Plain-text email over SMTP."""

import base64
import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from email.message import EmailMessage
from email.policy import SMTP
from typing import Any

from reach_base import sockets
from reach_base.addresses import AddressRefused
from reach_base.deadline import Deadline
from reach_base.messages import text
from reach_base.messages.base import Envelope, Outcome, Sender, SendFailed, Target
from reach_base.problems import printable
from reach_base.redaction.secrets import Scrubber

# Each way to secure the connection, and its usual port.
PORTS = {"starttls": 587, "tls": 465, "none": 25}
TEXT_BYTES = 20_000

_LOGIN_REQUIRED = 530
_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)*", re.ASCII)
# Seven bits pass through every server.
_POLICY = SMTP.clone(cte_type="7bit")


def address_problem(address: str) -> str | None:
    return None if _ADDRESS.fullmatch(address) else "must be one plain ASCII address, such as ann@example.com"


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    if problem := address_problem(envelope.recipient):
        raise SendFailed(f"The recipient {problem}.", permanent=True, outcome=Outcome.NOT_SENT)
    with _session(target, deadline) as client:
        client.sendmail(target.sender, [envelope.recipient], _email(target, envelope))


def check(target: Target, deadline: Deadline) -> None:
    """Connect and log in, sending no mail. Raises `SendFailed`."""
    with _session(target, deadline) as client:
        client.ehlo_or_helo_if_needed()


@contextmanager
def _session(target: Target, deadline: Deadline) -> Iterator["_Client"]:
    """Connect, secure the connection and authenticate. Any failure, in the block too, becomes `SendFailed`."""
    client = None
    try:
        with ExitStack() as cleanup:
            client = cleanup.enter_context(closing(_Client(target, deadline, cleanup)))
            if target.security == "starttls":
                client.starttls(context=sockets.tls_context(target.ca_cert))
            if target.username:
                client.login(target.username, target.password)
            yield client
            # The server has taken the message, so a bad goodbye must not send it again.
            with suppress(OSError):
                client.quit()
    except (AddressRefused, OSError) as error:
        failure = _failure(target, error, deadline)
        failure.outcome = _outcome(error, message_sent=bool(client and client.message_sent))
        raise failure from None


class _Client(smtplib.SMTP):
    """An SMTP client that connects only to checked addresses, and is cut off at the deadline."""

    message_sent = False

    def __init__(self, target: Target, deadline: Deadline, cleanup: ExitStack) -> None:
        self._target, self._deadline, self._cleanup = target, deadline, cleanup
        # Left to itself, smtplib would look this machine's name up with no time limit.
        super().__init__(target.host, target.port, local_hostname=socket.gethostname())

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        connected = self._cleanup.enter_context(sockets.connect(host, port, self._deadline.for_connecting()))
        self._cleanup.enter_context(sockets.cut_off_at(self._deadline, connected))
        if self._target.security == "tls":
            return sockets.tls_context(self._target.ca_cert).wrap_socket(connected, server_hostname=host)
        return connected

    def data(self, msg: Any) -> tuple[int, bytes]:
        self.message_sent = True
        return super().data(msg)


def _email(target: Target, envelope: Envelope) -> bytes:
    email = EmailMessage(_POLICY)
    email["From"] = f"Agent-Reach <{target.sender}>"
    email["To"] = envelope.recipient
    email["Subject"] = text.title_of(envelope.message)
    email["Date"] = envelope.created_at
    email["Message-ID"] = f"<{envelope.id}@{target.sender.partition('@')[2]}>"
    email["Auto-Submitted"] = "auto-generated"
    email.set_content(text.whole_text(envelope.message, TEXT_BYTES))
    return email.as_bytes()


def _failure(target: Target, error: Exception, deadline: Deadline) -> SendFailed:
    server = f"The mail server {target.host}:{target.port}"
    if deadline.passed() or isinstance(error, TimeoutError):
        return SendFailed(f"{server} did not finish in time.")
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        error = smtplib.SMTPResponseException(*next(iter(error.recipients.values())))
    if isinstance(error, smtplib.SMTPResponseException):
        words = error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else error.smtp_error
        login = base64.b64encode(f"\0{target.username}\0{target.password}".encode()).decode()
        words = printable(Scrubber([target.password, login])(words), 200)
        return SendFailed(f"{server} answered {error.smtp_code} ({words}).", permanent=error.smtp_code >= 500)
    if isinstance(error, ssl.SSLCertVerificationError):
        return SendFailed(f"{server} has a certificate that is not trusted ({error.verify_message}).", permanent=True)
    # What is left of smtplib's own errors says that the server lacks STARTTLS or a login method.
    unfit = isinstance(error, AddressRefused) or type(error) in (smtplib.SMTPException, smtplib.SMTPNotSupportedError)
    cause = getattr(error, "strerror", None) or str(error)
    return SendFailed(f"{server} could not be used: {cause.rstrip('.')}.", permanent=unfit)


def _outcome(error: Exception, message_sent: bool) -> Outcome:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code = next(iter(error.recipients.values()))[0]
    elif isinstance(error, smtplib.SMTPAuthenticationError | smtplib.SMTPSenderRefused | smtplib.SMTPDataError):
        code = error.smtp_code
    else:
        code = 0
    if code < 400:
        return Outcome.UNKNOWN if message_sent else Outcome.NOT_SENT
    if code < 500:
        return Outcome.THROTTLED
    refused_login = isinstance(error, smtplib.SMTPAuthenticationError) or code == _LOGIN_REQUIRED
    return Outcome.LOGIN_REFUSED if refused_login else Outcome.REFUSED


SENDER = Sender(send, shown=lambda message: text.whole_text(message, TEXT_BYTES))
