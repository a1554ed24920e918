"""Starts `reach` processes as forks of one that has already imported the libraries, which is most of a start's cost.

Each has its own id, session, environment and output, loads all of the product itself, and ends as any program does.
"""

import gc
import importlib
import json
import os
import runpy
import selectors
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

# None of these reads Django's settings or the product's variables when imported.
LIBRARIES = """
    aiohttp authlib.oauth2.auth celery.app.amqp celery.app.trace celery.beat celery.canvas celery.worker.consumer
    celery.worker.worker cryptography.hazmat.primitives.ciphers.aead cryptography.x509 dj_database_url
    django.contrib.admin django.contrib.auth.hashers django.contrib.postgres.fields django.core.handlers.wsgi
    django.core.management.commands.migrate django.db.backends.sqlite3.base django.template.defaulttags django.test
    django.utils.log filelock httpcore httpx jinja2 jsonschema jwt kombu.transport.redis markdown_it numpy
    numpy.typing platformdirs prometheus_client psycopg psycopg_pool pygments.formatters.html pygments.lexers redis
    regex requests segno simplejson uritemplate uvicorn uvloop websockets.server yaml
""".split()  # noqa: SIM905
_NUMBER = struct.Struct("i")


class Launcher:
    """Use as a context manager."""

    def __init__(self):
        self._process, self._environment, self._lock = None, None, threading.Lock()

    def start(self, command, *, stdout, stderr, env, cwd, imported_under):
        """As `subprocess.Popen` of Python and a script, with a new session and no input. The outputs are open files.

        `imported_under` is the part of the environment that Python and the libraries must have seen as they started.
        """
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if imported_under != self._environment:
                self._end()
                self._begin(imported_under)
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        ours.sendall(json.dumps([command[1:], env, str(cwd)]).encode())
        ours.shutdown(socket.SHUT_WR)
        return Fork(command, ours)

    def _begin(self, environment):
        self._environment = environment
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def _end(self):
        """Its forks go on."""
        if self._process:
            self._requests.close()
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._end()


class Fork:
    """What the tests use of `subprocess.Popen`."""

    def __init__(self, command, reports):
        self.args, self.returncode, self._reports, self._lock = command, None, reports, threading.Lock()
        self.pid = self._read_number()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            with selectors.DefaultSelector() as selector:
                selector.register(self._reports, selectors.EVENT_READ)
                if not selector.select(timeout):
                    raise subprocess.TimeoutExpired(self.args, timeout)
            with self._lock:
                if self.returncode is None:
                    self.returncode = self._read_number()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._reports.close()

    def _read_number(self):
        return _NUMBER.unpack(self._reports.recv(_NUMBER.size, socket.MSG_WAITALL))[0]


def _fork_on_request(requests):
    """Returns only in a fork, with the descriptors that were sent for it."""
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _become_program(channel, stdout, stderr):
    """Returns in a further fork. Only a parent learns how a process ended, so this one stays to report that."""
    with socket.socket(fileno=channel) as reports, reports.makefile("rb") as request:
        sys.argv, environment, folder = json.load(request)
        if pid := os.fork():
            with suppress(OSError):
                reports.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            os._exit(0)
        os.setsid()
        reports.sendall(_NUMBER.pack(os.getpid()))
    for descriptor, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, os.path.dirname(sys.argv[0]))


if __name__ == "__main__":
    gc.disable()
    for library in LIBRARIES:
        importlib.import_module(library)
    # Or each fork's collector would touch, and so copy, every page.
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as launcher_requests:
        sent = _fork_on_request(launcher_requests)
    _become_program(*sent)
    runpy.run_path(sys.argv[0], run_name="__main__")
