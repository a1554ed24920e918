from typing import Any

from reach_site.management.base import ReachCommand
from registry.adapters import adapter_names


class Command(ReachCommand):
    opens_store = False

    def handle(self, **_: Any) -> None:
        self.say("\n".join(adapter_names()))
