"""Runs the services of compose.yaml as unprivileged processes, with ports on loopback in place of its network."""

import json
import re
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

from tests.deploy import image
from tests.support.databases import postgres_program
from tests.support.installation import CHECKOUT, master_key
from tests.support.programs import UNPRIVILEGED, Program, find_program, free_port


def new_secrets():
    passwords = {name: secrets.token_hex(32) for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD")}
    return passwords | {"REACH_MASTER_KEYS": master_key()}


def compose_config(folder, variables):
    """Compose's own reading of the file, which needs no engine."""
    shutil.copy(CHECKOUT / "compose.yaml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    command = [find_program("docker-compose"), "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)


class Stack:
    def __init__(self, folder, **settings):
        self._folder, self.programs = folder, {}
        servers = postgres_program("initdb").parent, Path(find_program("redis-cli")).parent
        self._path = ":".join(map(str, (image.build(folder), *servers, "/usr/bin")))
        ports = {"8900": free_port(), "5432": free_port(), "6379": free_port()}
        self.url, self._postgres_port = f"http://127.0.0.1:{ports['8900']}", ports["5432"]

        def on_loopback(value):
            text = re.sub(r"(?<=@)(postgres|redis)(?=:)|0\.0\.0\.0", "127.0.0.1", json.dumps(value))
            return json.loads(re.sub(r'(?<=[:"])(8900|5432|6379)(?=[/"])', lambda port: str(ports[port[0]]), text))

        self.services = on_loopback(json.loads(compose_config(folder, new_secrets() | settings).stdout)["services"])
        self._images_check = on_loopback(image.listed("HEALTHCHECK"))

    def up(self, *names):
        for name in names:
            command, stop = self.services[name]["command"], signal.SIGTERM
            if name == "postgres":
                command, stop = self._create_database(), signal.SIGINT
            command = [*command, "--bind", "127.0.0.1"] if name == "redis" else command
            command = [*image.listed("ENTRYPOINT"), *command] if "build" in self.services[name] else command
            self.programs[name] = Program(command, self._folder / f"{name}.log", stop, **self._container(name))
        for name in names:
            self.programs[name].wait_for(lambda name=name: self.is_healthy(name), 120)

    def is_healthy(self, name):
        check = self.services[name].get("healthcheck", {"test": ["CMD", *self._images_check]})
        return check.get("disable") or self.run(name, *check["test"][1:]).returncode == 0

    def run(self, name, *command, **options):
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **self._container(name), **options)

    def down(self):
        while self.programs:
            self.programs.popitem()[1].kill()

    def _container(self, name):
        home = str(self._folder / "home")
        variables = dict(pair.replace("/var/lib/reach", home).split("=") for pair in image.last("ENV").split())
        variables |= {"PATH": self._path, "HOME": home, "LANG": "C.UTF-8"} | self.services[name]["environment"]
        return {"env": variables, "cwd": self._folder, **UNPRIVILEGED}

    def _create_database(self):
        """What the image does with these variables on its first start. Gives the server's command."""
        script = """
            printf %s "$POSTGRES_PASSWORD" > password
            initdb -D data --no-sync -U "$POSTGRES_USER" --pwfile password -A scram-sha-256
            echo "CREATE DATABASE $POSTGRES_DB" | postgres --single -F -D data postgres
        """
        done = self.run("postgres", "sh", "-ec", script)
        assert done.returncode == 0, done.stderr
        return ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", self._postgres_port, "-k", self._folder]
