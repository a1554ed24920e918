"""Debian's nginx on deploy/nginx.conf, with only its ports, names and paths replaced."""

import re
import ssl
from contextlib import contextmanager

import httpx

from tests.support.certificates import Authority
from tests.support.installation import CHECKOUT
from tests.support.programs import UNPRIVILEGED, Program, find_program, free_port, listening, unprivileged_folder

SAMPLE = CHECKOUT / "deploy/nginx.conf"
# Debian's own main file compresses. Nobody may write in the folders for temporary files, so using one fails.
_MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    gzip on;
    access_log off;
    client_body_temp_path closed; proxy_temp_path closed;
    fastcgi_temp_path closed; scgi_temp_path closed; uwsgi_temp_path closed;
    include reach.conf;
}
"""


class Proxy:
    def __init__(self):
        self.port, self.plain_port, self._authority = free_port(), free_port(), Authority()
        self.url, self.plain_url = f"https://localhost:{self.port}", f"http://localhost:{self.plain_port}"
        self.tls = ssl.create_default_context(cadata=self._authority.pem)

    def client(self, key=None, address="127.0.0.1", **headers):
        transport = httpx.HTTPTransport(verify=self.tls, local_address=address)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, transport=transport, headers=headers, trust_env=False, timeout=60)

    @contextmanager
    def running(self, *upstream_ports):
        with unprivileged_folder() as folder:
            (folder / "closed").mkdir(mode=0o555)
            (folder / "server.pem").write_text(self._authority.server_pem("localhost"))
            (folder / "reach.conf").write_text(self._configuration(folder, upstream_ports))
            (folder / "nginx.conf").write_text(_MAIN)
            self.access_log = folder / "reach.log"
            command = [find_program("nginx", "/usr/sbin"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
            with Program(command, folder / "log", **UNPRIVILEGED) as program:
                program.wait_for(lambda: listening(self.port))
                yield self
                assert not re.search(r"\[(warn|crit|alert|emerg)\]", program.output()), program.output()

    def _configuration(self, folder, upstream_ports):
        text = SAMPLE.read_text()
        for old, new in {
            "server 127.0.0.1:8900;": " ".join(f"server 127.0.0.1:{port};" for port in upstream_ports),
            "listen 80;": f"listen 127.0.0.1:{self.plain_port};",
            "listen 443 ": f"listen 127.0.0.1:{self.port} ",
            # Not every machine has IPv6.
            "listen [::]:80;": f"listen unix:{folder}/plain;",
            "listen [::]:443 ": f"listen unix:{folder}/tls ",
            "https://reach.example.com": self.url,
            "reach.example.com": "localhost",
            "/etc/ssl/reach/fullchain.pem": f"{folder}/server.pem",
            "/etc/ssl/reach/privkey.pem": f"{folder}/server.pem",
            "/var/log/nginx": str(folder),
        }.items():
            assert old in text
            text = text.replace(old, new)
        return text
