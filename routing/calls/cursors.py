"""The links to a result's later pages. A cursor says all that is needed to cut its page, and is signed."""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass

from reach_base.store.keyring import keyring
from routing.calls.models import Call
from routing.results.pages import Position

# Room for the longest expression, in characters of four bytes.
MAX_LENGTH = 6000

_CURSOR = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})+)-([0-9a-f]{12})(-([0-9]{1,12})-([\w-]+))?", re.ASCII)


@dataclass(frozen=True)
class Cursor:
    position: Position
    # For the pages of a selection: its expression, and the size at which it was cut.
    select: str = ""
    page_bytes: int = 0

    def link(self, call: Call) -> str:
        encoded = urlsafe_b64encode(self.select.encode()).decode().rstrip("=")
        selection = f"-{self.page_bytes}-{encoded}" if self.select else ""
        text = f"{'.'.join(map(str, self.position))}-{_proof(call.agent_id, call.task_id, selection)}{selection}"
        return f"/v1/tasks/{call.task_id}/result?cursor={text}"

    @classmethod
    def issued(cls, text: str, agent_id: int, task_id: str) -> "Cursor | None":
        """Read a cursor, if it is one that this agent was given for this task."""
        parts = _CURSOR.fullmatch(text)
        if not (parts and task_id.isalnum()):
            return None
        if not hmac.compare_digest(parts[2], _proof(agent_id, task_id, parts[3] or "")):
            return None
        position = tuple(map(int, parts[1].split(".")))
        return cls(position, urlsafe_b64decode(parts[5] + "==").decode(), int(parts[4])) if parts[3] else cls(position)


def _proof(agent_id: int, task_id: str, selection: str) -> str:
    """Sign a task id for its agent, so that after the call is removed "gone" can be told from "never was"."""
    return keyring.digest("result cursor", f"{agent_id} {task_id}{selection}".encode())[:12]
