"""Plain-text email over SMTP."""

import base64
import re
import smtplib
import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from functools import lru_cache

from reach_base.addresses import AddressRefused, resolve
from reach_base.deadline import Deadline
from reach_base.messages import text
from reach_base.messages.base import Envelope, Sender, SendFailed, Target
from reach_base.problems import printable
from reach_base.redaction import Scrubber

# Each way to secure the connection, and its usual port.
PORTS = {"starttls": 587, "tls": 465, "none": 25}
TEXT_BYTES = 20_000

_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)*", re.ASCII)
# Seven bits pass through every server.
_POLICY = SMTP.clone(cte_type="7bit")


def address_problem(address: str) -> str | None:
    return None if _ADDRESS.fullmatch(address) else "must be one plain ASCII address, such as ann@example.com"


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    if problem := address_problem(envelope.recipient):
        raise SendFailed(f"The recipient {problem}.", permanent=True)
    try:
        with ExitStack() as cleanup:
            client = cleanup.enter_context(closing(_Client(target, deadline, cleanup)))
            if target.security == "starttls":
                client.starttls(context=_tls_context(target.ca_cert))
            if target.username:
                client.login(target.username, target.password)
            client.sendmail(target.sender, [envelope.recipient], _letter(target, envelope))
            # The server has taken the message, so a bad goodbye must not send it again.
            with suppress(OSError):
                client.quit()
    except (AddressRefused, OSError) as error:
        raise _failure(target, error, deadline) from None


class _Client(smtplib.SMTP):
    """Connects only to checked addresses, and is cut off at the deadline however slowly the server drips."""

    def __init__(self, target: Target, deadline: Deadline, cleanup: ExitStack) -> None:
        self._target, self._deadline, self._cleanup = target, deadline, cleanup
        # Left to itself, smtplib would look this machine's name up with no time limit.
        super().__init__(target.host, target.port, local_hostname=socket.gethostname())

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        connected = self._cleanup.enter_context(_connect(resolve(host, port, self._deadline), port, self._deadline))
        connected.settimeout(None)
        # A copy, because TLS takes the original over.
        watchdog = threading.Timer(self._deadline.remaining(), _cut_off, [self._cleanup.enter_context(connected.dup())])
        watchdog.daemon = True
        watchdog.start()
        self._cleanup.callback(watchdog.cancel)
        if self._target.security == "tls":
            return _tls_context(self._target.ca_cert).wrap_socket(connected, server_hostname=host)
        return connected


def _connect(addresses: list[str], port: int, deadline: Deadline) -> socket.socket:
    *earlier, last = addresses
    for address in earlier:
        with suppress(OSError):
            return socket.create_connection((address, port), deadline.remaining() / len(addresses))
    return socket.create_connection((last, port), deadline.remaining())


def _cut_off(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@lru_cache(maxsize=16)
def _tls_context(ca_cert: str) -> ssl.SSLContext:
    """The HTTP transport's contexts will not do, since they announce HTTP in the handshake."""
    context = ssl.create_default_context(cadata=ca_cert or None)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _letter(target: Target, envelope: Envelope) -> bytes:
    letter = EmailMessage(_POLICY)
    letter["From"] = f"Agent-Reach <{target.sender}>"
    letter["To"] = envelope.recipient
    letter["Subject"] = text.title_of(envelope.message)
    letter["Date"] = envelope.created_at
    letter["Message-ID"] = f"<{envelope.id}@{target.sender.partition('@')[2]}>"
    letter["Auto-Submitted"] = "auto-generated"
    letter.set_content(text.whole_text(envelope.message, TEXT_BYTES))
    return letter.as_bytes()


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


SENDER = Sender(send)
