import time
from datetime import UTC, datetime

import pytest

from reach_base.deadline import Deadline
from reach_base.messages import Message, mail
from reach_base.messages.base import Envelope, SendFailed, Target
from tests.support.certificates import Authority
from tests.support.http_service import serve_on_loopback
from tests.support.receivers import PASSWORD, run_mail_server

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")
LINK = "https://reach.example/admin/approvals/1/?from=" + "x" * 80
AUTHORITY = Authority()
LOGIN = {"username": "reach", "password": PASSWORD, "ca_cert": AUTHORITY.pem}


def send(port, security="none", title="批准 refund", to="ann@example.com", seconds=10, **settings):
    target = Target(host="127.0.0.1", port=port, security=security, sender="reach@example.com", **settings)
    message = Message(title, (("User", title),), LINK, "Review")
    mail.send(target, Envelope("m1", "test", datetime.now(UTC), message, to), Deadline.after(seconds))


def failure(*arguments, **changes):
    with pytest.raises(SendFailed) as caught:
        send(*arguments, **changes)
    return caught.value


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_letter_arrives_over_tls_after_a_login(security):
    with run_mail_server(security, AUTHORITY.server_context()) as server:
        send(server.port, security, **LOGIN)
    [letter] = server.letters
    assert (letter["Subject"], letter["Message-ID"]) == ("批准 refund", "<m1@example.com>")
    assert letter.get_content().splitlines() == ["批准 refund", "", "User: 批准 refund", "", f"Review: {LINK}"]
    assert server.logins == [("reach", PASSWORD)]


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize("context", [Authority().server_context(), AUTHORITY.server_context("other.test")])
def test_an_unverified_server_never_sees_the_password(security, context):
    with run_mail_server(security, context) as server:
        error = failure(server.port, security, **LOGIN)
    assert "not trusted" in str(error)
    assert (error.permanent, server.logins, server.letters) == (True, [], [])


def test_a_server_without_starttls_gets_nothing():
    with run_mail_server() as server:
        error = failure(server.port, "starttls", **LOGIN)
    assert "STARTTLS" in str(error)
    assert (error.permanent, server.logins, server.letters) == (True, [], [])


def test_refusals_are_told_apart_and_hide_the_password():
    with run_mail_server("starttls", AUTHORITY.server_context()) as server:
        server.refusals = {"gone@example.com": f"550 No such user {PASSWORD}", "grey@example.com": "451 Later"}
        errors = [failure(server.port, "starttls", to=to, **LOGIN) for to in server.refusals]
        errors.append(failure(server.port, "starttls", **LOGIN | {"password": "wrong"}))
    errors.append(failure(server.port))
    assert [error.permanent for error in errors] == [True, False, True, False]
    assert str(errors[0]).endswith("answered 550 (No such user [redacted]).")
    assert not server.letters


@pytest.mark.parametrize(
    "title", ["x\r\nBcc: eve@example.com\r\n.\r\n", "=?utf-8?q?x=0D=0ABcc:_eve?=", "x\u2028Bcc: e"]
)
def test_an_agents_words_make_no_header(title):
    with run_mail_server() as server:
        send(server.port, title=title)
    [letter] = server.letters
    assert (letter["Bcc"], server.recipients) == (None, [["ann@example.com"]])
    assert len(letter["Subject"].splitlines()) == 1


@pytest.mark.parametrize("to", ["a@example.com, b@example.com", "a@example.com\n", "Ann <a@example.com>", ""])
def test_a_recipient_is_one_plain_address(to):
    with run_mail_server() as server:
        assert failure(server.port, to=to).permanent
    assert not server.letters


@pytest.mark.parametrize("security", ["none", "tls"])
def test_a_dripping_server_is_left_at_the_deadline(security):
    def drip(connection):
        # To TLS this is the start of a long handshake record.
        connection.sendall(b"\x16\x03\x03\x3f\x00" if security == "tls" else b"220-")
        while True:
            connection.sendall(b"x")
            time.sleep(0.05)

    port, stop = serve_on_loopback(drip)
    try:
        assert "did not finish in time" in str(failure(port, security, seconds=0.4, ca_cert=AUTHORITY.pem))
    finally:
        stop()
