"""A throwaway RabbitMQ node with a name server of its own, all on loopback, with no plugins and no peers."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import amqp

from tests.support.certificates import Authority
from tests.support.programs import Program, find_program, free_port, listening
from tests.support.subjects import SECRET

USER = "reach"
CONFIG = """
listeners.tcp.1 = 127.0.0.1:{server.port}
listeners.ssl.1 = 127.0.0.1:{server.tls_port}
ssl_options.certfile = {folder}/server.pem
ssl_options.keyfile = {folder}/server.pem
default_user = {user}
default_pass = {password}
cluster_formation.peer_discovery_backend = classic_config
"""
# Also for the short-lived nodes that RabbitMQ starts. Idle schedulers would otherwise spin.
ERLANG_FLAGS = (
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none +sbwtdcpu none +sbwtdio none"
)


@dataclass
class RabbitMq:
    port: int
    tls_port: int
    ca_cert: str

    def connect(self):
        return amqp.Connection(f"127.0.0.1:{self.port}", USER, SECRET, login_method="PLAIN", confirm_publish=True)


@contextmanager
def run_rabbitmq():
    # The one in /usr/sbin is a wrapper that changes user and uses the system's folders.
    script, epmd = find_program("rabbitmq-server", "/usr/lib/rabbitmq/bin"), find_program("epmd")
    authority, names_port = Authority(), free_port()
    server = RabbitMq(free_port(), free_port(), authority.pem)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-test-")))
        (folder / "server.pem").write_text(authority.server_pem())
        (folder / "rabbitmq.conf").write_text(CONFIG.format(server=server, folder=folder, user=USER, password=SECRET))
        (folder / "plugins").write_text("[].")
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": ERLANG_FLAGS,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": names_port,
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": folder / "none",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": folder / "none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
        }
        options = {"cwd": folder, "env": {name: str(value) for name, value in variables.items()}}
        names = Program([epmd], folder / "epmd.log", **options)
        cleanup.callback(names.kill)
        names.wait_for(lambda: listening(names_port))
        node = Program([script], folder / "log", **options)
        cleanup.callback(node.kill)
        node.wait_for(lambda: "Server startup complete" in node.output(), 180)
        yield server
