"""`reach rotate-keys`: re-encrypt under a new master key."""

from typing import Any

from django.conf import settings

from reach_site.management.base import ReachCommand
from reach_site.rotation import rotate_keys


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        rotation = rotate_keys()
        self.say(f"Master key {rotation.key_id} is now in use. Credentials re-encrypted: {rotation.credentials}.")
        self.say("The signing key is new too: task tokens, password links and console sessions have ended.")
        self.say("If the old key leaked, also replace the stored secrets at their source, as the runbook says.")
        if settings.REACH_MASTER_KEYS:
            self.say("Older keys can now leave REACH_MASTER_KEYS. Keep them for as long as you keep older backups.")
        else:
            self.say(f"Back up {rotation.source} again. Its lines after the first are needed only by older backups.")
