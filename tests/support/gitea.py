"""A throwaway Gitea: a real REST API, with real authentication."""

import os
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from tests.support.programs import UNPRIVILEGED, Program, find_program, free_port, unprivileged_folder

CONFIG = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


@dataclass(frozen=True)
class Gitea:
    api_url: str
    user: str
    token: str

    def get(self, path):
        """Ask Gitea itself, with nothing in between."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.get(self.api_url + path, headers=headers, trust_env=False, verify=False)

    def answers(self):
        with suppress(httpx.TransportError):
            return self.get("/user").is_success
        return False


@contextmanager
def run_gitea():
    program, port, user = find_program("gitea"), free_port(), "robot"
    find_program("git")
    with unprivileged_folder() as folder:
        config = folder / "app.ini"
        config.write_text(CONFIG.format(port=port))
        config.chmod(0o666)  # Gitea adds the secrets that it generates.
        gitea = [program, "--work-path", folder, "--config", config]
        # The system's folders come first, as an unprivileged user may be unable to run the git of whoever tests.
        environment = {"HOME": str(folder), "USER": "git", "PATH": os.defpath + os.pathsep + os.environ["PATH"]}
        options = {"cwd": folder, "env": environment, **UNPRIVILEGED}

        def run(*arguments):
            done = subprocess.run([*gitea, *arguments], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("migrate")
        account = ["--username", user, "--email", f"{user}@example.com", "--random-password"]
        run("admin", "user", "create", *account, "--must-change-password=false")
        token = run("admin", "user", "generate-access-token", "--username", user, "--scopes", "all", "--raw")
        server = Gitea(f"http://127.0.0.1:{port}/api/v1", user, token.split()[-1])
        with Program([*gitea, "web"], folder / "output", **options) as running:
            running.wait_for(server.answers)
            yield server
