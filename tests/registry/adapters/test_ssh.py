import socket
import threading

import paramiko
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from reach_base.deadline import Deadline
from registry.adapters import ssh
from registry.adapters.errors import AuthenticationRefused, NotSent
from tests.support.programs import free_port
from tests.support.sshd import key_pair, run_sshd


@pytest.fixture(scope="module")
def sshd():
    with run_sshd() as server:
        yield server


def connect(sshd, seconds=20, **changes):
    settings = {name: getattr(sshd, name) for name in ("port", "host_key", "username", "private_key")}
    return ssh.connect("127.0.0.1", deadline=Deadline.after(seconds), **settings | changes)


def test_any_of_the_servers_keys_identifies_it(sshd):
    scanned = f"# a comment\r\n[127.0.0.1]:{sshd.port} {sshd.second_host_key}\r\n"
    for host_key in (sshd.host_key, scanned, f"{key_pair()[1]}\n{sshd.host_key}"):
        assert ssh.host_key_problem(host_key) is None
        with connect(sshd, host_key=host_key) as session:
            assert session.is_authenticated()


@pytest.mark.parametrize("mark", ["# old:", "  #", "@revoked *", "@cert-authority *.example"])
def test_a_key_that_is_commented_out_or_revoked_is_refused(sshd, mark):
    host_key = f"{key_pair()[1]}\n{mark} {sshd.host_key}"
    assert "remove that line" in ssh.host_key_problem(host_key)


def test_each_kind_of_private_key_logs_in_however_it_was_pasted(sshd):
    for key in (None, ec.generate_private_key(ec.SECP384R1()), rsa.generate_private_key(65537, 2048)):
        private, public = key_pair(key)
        with sshd.authorized_keys.open("a") as file:
            file.write(public + "\n")
        with connect(sshd, private_key=" " + private.replace("\n", "\r\n").strip()) as session:
            assert session.is_authenticated()


def test_a_server_with_another_key_is_not_logged_in_to(sshd):
    before = sshd.logins()
    with pytest.raises(NotSent, match="SHA256:") as refusal:
        connect(sshd, host_key=key_pair()[1])
    assert (refusal.value.code, refusal.value.transient, sshd.logins()) == ("host_key_mismatch", False, before)


def test_an_unknown_key_or_a_password_is_refused(sshd):
    for login in ({"private_key": key_pair()[0]}, {"private_key": "", "password": "not-taken-here"}):
        with pytest.raises(AuthenticationRefused):
            connect(sshd, **login)


def test_a_password_logs_in():
    # sshd checks only the passwords of the machine's own accounts.
    class Server(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            return paramiko.AUTH_SUCCESSFUL if (username, password) == ("zoë", "pässword") else paramiko.AUTH_FAILED

    key = paramiko.ECDSAKey.generate()

    def serve():
        session = paramiko.Transport(listener.accept()[0])
        session.add_server_key(key)
        session.start_server(server=Server())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        where = ("127.0.0.1", listener.getsockname()[1], f"{key.get_name()} {key.get_base64()}")
        with ssh.connect(*where, "zoë", Deadline.after(20), password="pässword") as session:
            assert session.is_authenticated()


def test_a_closed_port_and_a_silent_server_were_sent_nothing(sshd):
    with pytest.raises(NotSent, match="Could not connect"):
        connect(sshd, port=free_port())
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(NotSent, match="in time"):
        connect(sshd, 0.2, port=silent.getsockname()[1])


@pytest.mark.parametrize("text", ["", "SHA256:abc", "ssh-ed25519 AAAA", "ssh-rsa AAAAB", "ecdsa-sha2-nistp1 AAAA"])
def test_what_is_no_key_is_named_as_such(text):
    assert "public key" in ssh.host_key_problem(text)
    assert "private key" in ssh.private_key_problem(text)
    assert ssh.private_key_problem(key_pair()[0][:-90] + "\n-----END OPENSSH PRIVATE KEY-----\n")
