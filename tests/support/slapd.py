"""A throwaway OpenLDAP server, with StartTLS on one port and TLS on another."""

import base64
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.certificates import Authority
from tests.support.programs import Program, find_program, free_port, listening

SUFFIX = "dc=example,dc=com"
# More entries than this come only in pages, and anonymous users get no more at all.
SIZE_LIMIT = 10
CONFIG = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {folder}/server.pem
TLSCertificateKeyFile {folder}/server.pem
database mdb
suffix {suffix}
directory {folder}
dbnosync
limits anonymous size={limit} size.prtotal={limit}
limits users size={limit} size.prtotal=unlimited
"""


@dataclass
class Slapd:
    port: int
    tls_port: int
    ca_cert: str


def _ldif(entries):
    def line(name, value):
        if isinstance(value, list):
            return "".join(line(name, each) for each in value)
        return f"{name}:: {base64.b64encode(value if isinstance(value, bytes) else value.encode()).decode()}\n"

    return "\n".join(line("dn", dn) + "".join(line(*pair) for pair in values.items()) for dn, values in entries.items())


@contextmanager
def run_slapd(entries):
    """`entries` has the attributes of each name below the suffix."""
    slapd, authority = find_program("slapd", "/usr/sbin"), Authority()
    server = Slapd(free_port(), free_port(), authority.pem)
    with tempfile.TemporaryDirectory(prefix="reach-test-") as name:
        folder = Path(name)
        (folder / "server.pem").write_text(authority.server_pem())
        (config := folder / "slapd.conf").write_text(CONFIG.format(folder=folder, suffix=SUFFIX, limit=SIZE_LIMIT))
        data = _ldif({SUFFIX: {"objectClass": "domain", "dc": "example"}} | entries)
        subprocess.run([slapd, "-T", "add", "-q", "-f", config], input=data.encode(), check=True)
        urls = f"ldap://127.0.0.1:{server.port} ldaps://127.0.0.1:{server.tls_port}"
        with Program([slapd, "-d", "0", "-f", config, "-h", urls], folder / "log") as program:
            program.wait_for(lambda: listening(server.tls_port))
            yield server
