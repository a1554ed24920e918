"""`reach demo`: try it: a throwaway home, a sample shop and the server."""

from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from reach_site import server
from reach_site.demo import setup, shop
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument(
            "--port", type=int, help=f"default: {settings.REACH_DEFAULT_PORT}, or a free one if that is taken"
        )

    def handle(self, *, host: str, port: int | None, **_: Any) -> None:
        with ExitStack() as running:
            wanted = settings.REACH_DEFAULT_PORT if port is None else port
            try:
                listener = running.enter_context(server.listening(host, wanted))
            except CommandError:
                if port is not None:
                    raise
                listener = running.enter_context(server.listening(host, 0))
            demo = setup.install(running.enter_context(shop.running_shop(settings.REACH_HOME)))
            self.say(setup.welcome(demo, settings.REACH_PUBLIC_URL or server.local_url(listener)))
            server.serve(listener)
