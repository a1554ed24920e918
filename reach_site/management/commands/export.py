"""`reach export`: write the registry as a manifest, without secrets."""

import sys
from typing import Any

from reach_base import exact_yaml
from reach_site.management.base import ReachCommand
from registry.manifests.files import export_manifest


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        # As bytes, because a manifest is UTF-8 whatever the terminal is.
        sys.stdout.buffer.write(exact_yaml.dump(export_manifest()).encode())
