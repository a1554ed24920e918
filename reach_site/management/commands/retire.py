"""`reach retire`: refuse request ids that were used after the backup that was restored."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_site.management.base import ReachCommand
from registry.roles import Author
from routing.calls.recovery.restore import retire


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("agent", metavar="AGENT")
        parser.add_argument("request_ids", nargs="+", metavar="REQUEST_ID", help="of a write that was carried out")

    def handle(self, *, agent: str, request_ids: list[str], **_: Any) -> None:
        # An id that came with the line ending of a list would be retired in vain, and its write paid again.
        if odd := [each for each in request_ids if not (each and each.isprintable())]:
            raise CommandError(f"{odd[0]!a} is not a request id. Nothing was changed.")
        retired = retire(Author.host(), agent, request_ids)
        self.say(f"Request ids retired: {len(retired)}. Known already: {len(set(request_ids)) - len(retired)}.")
