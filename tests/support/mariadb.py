"""A throwaway MariaDB server, or MySQL's if REACH_TEST_MYSQLD names that program."""

import os
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

from tests.support.certificates import Authority
from tests.support.programs import UNPRIVILEGED, Program, find_program, free_port, unprivileged_folder

_SMALL = ["--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0", "--performance-schema=OFF"]


@dataclass
class Mariadb:
    port: int
    folder: Path
    is_mysql: bool

    def connect(self, database=None):
        """As the administrator."""
        options = {"autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS, "ssl_disabled": True}
        return pymysql.connect(unix_socket=str(self.folder / "socket"), user="root", database=database, **options)

    def accepts_connections(self):
        with suppress(pymysql.Error), self.connect():
            return True


@contextmanager
def run_mariadb():
    """It offers TLS as `localhost`, under the authority in its folder's `ca.pem`."""
    mysqld = os.environ.get("REACH_TEST_MYSQLD")
    program = mysqld or find_program("mariadbd", "/usr/sbin")
    with unprivileged_folder() as folder:
        server, authority = Mariadb(free_port(), folder, bool(mysqld)), Authority()
        for name, text in zip(("ca", "cert", "key"), (authority.pem, *authority.client("localhost")), strict=True):
            (folder / f"{name}.pem").write_text(text)
        common = ["--no-defaults", f"--datadir={folder}/data", *_SMALL]
        if mysqld:
            install, own = [mysqld, *common, "--initialize-insecure"], ["--mysqlx=OFF", "--skip-log-bin"]
        else:
            own = ["--innodb-log-file-size=4M"]
            install = [find_program("mariadb-install-db"), *common, *own, "--auth-root-authentication-method=normal"]
            install += ["--skip-test-db", "--skip-name-resolve"]
        subprocess.run(install, cwd=folder, check=True, capture_output=True, **UNPRIVILEGED)
        where = [
            "--bind-address=127.0.0.1",
            f"--port={server.port}",
            f"--socket={folder}/socket",
            "--skip-name-resolve",
        ]
        tls = [f"--ssl-{name}={folder}/{name}.pem" for name in ("cert", "key")]
        running = Program([program, *common, *own, *where, *tls], folder / "log", cwd=folder, **UNPRIVILEGED)
        try:
            running.wait_for(server.accepts_connections)
            yield server
        finally:
            running.kill()
