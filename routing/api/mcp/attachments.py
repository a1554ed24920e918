"""The files of a result as content blocks, so that a model can see an image and hear a recording."""

import base64
import re
from contextlib import suppress

from django.db import Error as DatabaseError

from reach_base.files.names import media_type
from reach_base.files.references import references_in
from routing.api.mcp.exchange import Json
from routing.calls.models import Call
from routing.files.models import Owner
from routing.files.reading import FileLost, find_files, open_file

# For all the blocks of one result. In base64 it is the 5 MB that providers take for an image.
MAX_ATTACHED_BYTES = 3_750_000
MAX_BLOCKS = 20
# Some clients show a model any other block as text, so a larger file of another type goes by reference alone.
MAX_RESOURCE_BYTES = 1024

# Providers refuse a whole request over an image of another type, or of another than it says.
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"(?s)RIFF....WEBP"),
}


def file_blocks(report: Json) -> list[Json]:
    """Make a block for each file that fits. Without one, a file can still be passed on or fetched."""
    found = references_in(report.get("result", report.get("partial_result")))
    references = list(dict.fromkeys(reference for _, reference in found))
    blocks: list[Json] = []
    if references and "task_id" in report:
        # The call has ended, so even without a database the reply must not look like a refusal.
        with suppress(DatabaseError, FileLost):
            _add_blocks(blocks, report["task_id"], references)
    return blocks


def _add_blocks(blocks: list[Json], task_id: str, references: list[str]) -> None:
    owner = Call.objects.filter(pk=task_id).values_list(*Owner._fields).first()
    rows, room = find_files(Owner(*owner), references) if owner else {}, MAX_ATTACHED_BYTES
    for reference in filter(rows.__contains__, references):
        file = open_file(rows[reference])
        kind = media_type(file.content_type)
        most = room if kind in _IMAGES or kind.startswith("audio/") else min(room, MAX_RESOURCE_BYTES)
        if 0 < file.size <= most and len(blocks) < MAX_BLOCKS:
            blocks.append(_block(reference, kind, b"".join(file.pieces())))
            room -= file.size


def _block(reference: str, kind: str, content: bytes) -> Json:
    data = base64.b64encode(content).decode()
    if kind in _IMAGES:
        real = next((name for name, start in _IMAGES.items() if start.match(content)), kind)
        return {"type": "image", "mimeType": real, "data": data}
    if kind.startswith("audio/"):
        return {"type": "audio", "mimeType": kind, "data": data}
    return {"type": "resource", "resource": {"uri": f"reach://files/{reference}", "mimeType": kind, "blob": data}}
