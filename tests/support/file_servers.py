"""A real FTP server and a real S3 server, on loopback."""

import json
import logging
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from tests.support.certificates import Authority
from tests.support.programs import Program, find_program, free_port
from tests.support.subjects import SECRET

USER, BUCKET = "reach", "finance"
_PARTS = ("master", "volume", "filer", "s3")


@contextmanager
def run_ftp(home, **options):
    """Gives its port and CA. TLS is offered, and not demanded."""
    authority, users, stopping = Authority(), DummyAuthorizer(), threading.Event()
    users.add_user(USER, SECRET, str(home), perm="elradfmw")
    logging.getLogger("pyftpdlib").setLevel(logging.WARNING)

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    with tempfile.NamedTemporaryFile("w") as chain:
        chain.write(authority.server_pem())
        chain.flush()
        settings = {"authorizer": users, "certfile": chain.name, "auth_failed_timeout": 0.001} | options
        server = FTPServer(("127.0.0.1", 0), type("Handler", (TLS_FTPHandler,), settings), IOLoop())
        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield server.address[1], authority.pem
        finally:
            stopping.set()
            thread.join()


@contextmanager
def run_s3():
    """SeaweedFS as a single process with no peers. Gives the port at which it has `BUCKET`."""
    weed = find_program("weed")
    ports = {f"{part}.port{kind}": free_port() for part in _PARTS for kind in ("", ".grpc")}
    identity = {"name": USER, "credentials": [{"accessKey": USER, "secretKey": SECRET}], "actions": ["Admin"]}
    with tempfile.TemporaryDirectory(prefix="reach-test-") as name:
        folder = Path(name)
        (folder / "users.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": folder,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "users.json",
            "s3.iam": "false",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
            **ports,
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        variables = {"HOME": name, "TMPDIR": name, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        program = Program(command, folder / "log", cwd=folder, env=variables)

        def is_ready():
            # The first write makes the bucket, and the second waits out the 15 idle seconds of its warming up.
            with suppress(httpx.TransportError), httpx.Client(trust_env=False, verify=False, timeout=60) as client:
                url = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/ready"
                stored = all(client.put(url, content=b"1").is_success for _ in range(2))
                return stored and client.get(f"http://127.0.0.1:{ports['s3.port']}/healthz").is_success

        try:
            program.wait_for(is_ready)
            yield ports["s3.port"]
        finally:
            program.kill()
            for part in _PARTS:
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
