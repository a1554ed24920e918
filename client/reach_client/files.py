"""Files to and from the gateway, a piece at a time."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import quote

from reach_client import exact
from reach_client.exact import Json
from reach_client.gateway import Gateway
from reach_client.steps import Steps


def upload(
    gateway: Gateway,
    source: str | os.PathLike[str] | bytes,
    *,
    filename: str | None = None,
    content_type: str | None = None,
) -> Steps[Json]:
    """Store a path's content, or bytes, for this client's user. What it gives fits wherever a tool takes a file."""
    name = filename or (None if isinstance(source, bytes) else Path(source).name)
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        headers = {"Content-Type": content_type or "application/octet-stream"}
        headers["Content-Length"] = str(file.seek(0, os.SEEK_END))
        file.seek(0)
        response = yield from gateway.transfer("POST", "/v1/files", {"filename": name}, headers, source=file)
    return dict(exact.loads(response.content))


def download(gateway: Gateway, file: str | Mapping[str, Any], path: str | os.PathLike[str]) -> Steps[Path]:
    """Save a result's file, or that of a reference, at this path. It appears there only once it is whole."""
    reference, target = file if isinstance(file, str) else file["file"], Path(path)
    with NamedTemporaryFile(dir=target.parent, prefix=".reach-", delete=False) as partial:
        try:
            yield from gateway.transfer("GET", f"/v1/files/{quote(reference, safe='')}", {}, {}, sink=partial)
            partial.close()
            return Path(partial.name).replace(target)
        finally:
            Path(partial.name).unlink(missing_ok=True)
