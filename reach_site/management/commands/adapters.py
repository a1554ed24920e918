"""`reach adapters`: list the protocols that services can use."""

import sys
from typing import Any

from reach_site.management.base import ReachCommand
from registry.adapters import adapter_class, adapter_names


class Command(ReachCommand):
    opens_store = False

    def handle(self, **_: Any) -> None:
        self.say("\n".join(adapter_names()))
        # Apart from the names, which scripts read.
        for name in adapter_names():
            if cause := adapter_class(name).unavailable:
                print(f"reach: {cause}", file=sys.stderr)
