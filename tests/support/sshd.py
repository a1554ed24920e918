"""A throwaway OpenSSH server, which offers SFTP and forwards connections to loopback."""

import getpass
import os
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tests.support.programs import Program, find_program, free_port

CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
HostKey {folder}/second_host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
PermitOpen 127.0.0.1:* localhost:*
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
MaxStartups 100
LogLevel VERBOSE
Subsystem sftp internal-sftp
ForceCommand internal-sftp
"""


def key_pair(key=None):
    """A private key and its public line, as ssh-keygen writes them."""
    key = key or ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return private.decode(), key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


@dataclass
class Sshd:
    """Accepts `private_key` for `username`, who is whoever runs the tests."""

    port: int
    host_key: str
    second_host_key: str
    username: str
    private_key: str
    authorized_keys: Path
    program: Program

    def jump_settings(self):
        return {"jump_host": f"ssh://127.0.0.1:{self.port}", "jump_host_key": self.host_key}

    def logins(self):
        return self.program.output().count("Accepted publickey")


@contextmanager
def run_sshd():
    sshd = find_program("sshd", "/usr/sbin")
    if os.geteuid() == 0:
        # Debian leaves it to the init system to make the empty folder that sshd confines itself to.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="reach-test-") as name:
        folder, port = Path(name), free_port()
        first, second, user = key_pair(), key_pair(ec.generate_private_key(ec.SECP256R1())), key_pair()
        files = {"host_key": first[0], "second_host_key": second[0], "authorized_keys": user[1] + "\n"}
        for file, text in {**files, "config": CONFIG.format(port=port, folder=folder)}.items():
            (folder / file).touch(0o600)
            (folder / file).write_text(text)
        with Program([sshd, "-D", "-e", "-f", folder / "config"], folder / "log") as program:
            program.wait_for(lambda: "Server listening" in program.output())
            yield Sshd(port, first[1], second[1], getpass.getuser(), user[0], folder / "authorized_keys", program)
