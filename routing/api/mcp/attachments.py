"""Files inside a result, as content that a model can see or hear. As base64 in text they would only cost tokens."""

import base64
import re
from typing import Any

from routing.api.mcp.exchange import Json

# Providers refuse a whole request over an image of another type.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,64}/[\w.+-]{1,128}", re.ASCII)


def detached(value: Any, task_id: str) -> tuple[Any, list[Json]]:
    """The value with a note in place of each file's data, and a content block for each."""
    blocks: list[Json] = []

    def without_files(part: Any) -> Any:
        match part:
            case {"encoding": "base64", "content_type": str(kind), "data": str(data)} if _is_whole(data):
                blocks.append(_block(kind, data, f"reach://tasks/{task_id}/files/{len(blocks) + 1}"))
                return part | {"data": f"(attachment {len(blocks)})"}
            case dict():
                return {name: without_files(item) for name, item in part.items()}
            case list():
                return list(map(without_files, part))
        return part

    try:
        return without_files(value), blocks
    except RecursionError:
        return value, []


def _is_whole(data: str) -> bool:
    """Cutting or masking leaves characters that base64 does not have."""
    try:
        return bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False


def _block(content_type: str, data: str, uri: str) -> Json:
    named = _MEDIA_TYPE.match(content_type.lower())
    kind = named[0] if named else "application/octet-stream"
    if kind in _IMAGES or kind.startswith("audio/"):
        return {"type": kind.partition("/")[0], "mimeType": kind, "data": data}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": data}}
