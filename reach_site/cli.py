"""The `reach` command, which is the installed form of `manage.py`."""

import gc
import os
import signal
import sys
import tempfile
from contextlib import ExitStack

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from reach_base import __version__
from reach_base.problems import suggestion
from reach_site.environment import CLUSTER_VARIABLES

COMMANDS = {
    "demo": "try it: a throwaway home, a sample shop and the server",
    "serve": "run the API and the console",
    "apply": "create or update what manifests describe",
    "import": "make draft capabilities from an API's description, or by asking a service",
    "export": "write the registry as a manifest, without secrets",
    "key": "make a key for an agent or a person",
    "user": "create a person, or add a role",
    "pause": "stop an agent, a service or all writes at once",
    "resume": "lift a pause",
    "audit": "verify, checkpoint, prune or erase from the history",
    "adapters": "list the protocols that services can use",
    "doctor": "check the set-up",
    "rotate-keys": "re-encrypt under a new master key",
    "backup": "write the whole store to a file",
    "restore": "load a backup, or make a store that you put back safe to start",
    "retire": "refuse request ids that were used after the backup that was restored",
    "move": "move the embedded store into a cluster's PostgreSQL",
    "worker": "run a cluster's calls",
    "beat": "schedule a cluster's periodic work",
    "migrate": "upgrade the database",
}
DJANGO_COMMANDS = ("check", "dbshell", "makemigrations", "shell", "showmigrations")
# These handle no calls, so they start without the gate, Celery and Redis.
QUICK_COMMANDS = ("adapters", "apply", "export", "import", "key", "pause")
# These start without the console's pages.
PAGELESS_COMMANDS = COMMANDS.keys() - {"serve", "demo", "worker"}

# The command that this process runs, if any. `reach_site.apps` asks, to load no more than it needs.
current_command = ""


def main() -> None:
    name, *arguments = sys.argv[1:] or ["help"]
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name == "--version":
        print(f"reach {__version__}")
    elif name in ("help", "--help", "-h"):
        print("usage: reach COMMAND [--help]\n")
        print("\n".join(f"  {command:<12} {summary}" for command, summary in COMMANDS.items()))
    elif name in COMMANDS or name in DJANGO_COMMANDS:
        _run(name, arguments)
    else:
        sys.exit(f"reach: there is no command '{name}'{suggestion(name, COMMANDS) or '; see `reach help`'}")


def _run(name: str, arguments: list[str]) -> None:
    global current_command
    current_command = name
    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_site.settings"
    # Leaving by an exception lets locks be released and the demo's folder be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if name in ("serve", "demo", "beat") else 128 + signal.SIGTERM))
    with ExitStack() as cleanup:
        if name == "demo":
            # Before the settings are read, so that the demo can never touch a real installation.
            for variable in CLUSTER_VARIABLES:
                os.environ.pop(variable, None)
            os.environ["REACH_HOME"] = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-demo-"))
        try:
            _set_up_django()
            execute_from_command_line(["reach", name.replace("-", "_"), *arguments])
        except ImproperlyConfigured as error:
            sys.exit(f"reach: {error}")
        except UnicodeEncodeError as error:
            sys.exit(f"reach: {error.object[error.start : error.end]!a} is not {error.encoding} text.")
        except BrokenPipeError:
            # The reader, such as `head`, has left. Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


def _set_up_django() -> None:
    """Load Django without garbage collections: what it loads lives as long as the process."""
    gc.disable()
    django.setup()
    gc.freeze()
    gc.enable()
