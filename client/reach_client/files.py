"""Files to and from the gateway, a piece at a time."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from reach_client import exact
from reach_client.exact import Json
from reach_client.gateway import Gateway
from reach_client.outcome import Outcome
from reach_client.steps import Steps

_REFERENCE = re.compile(r"reach-file-[a-z]+")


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


def download(gateway: Gateway, file: Outcome | Mapping[str, Any] | str, path: str | os.PathLike[str]) -> Steps[Path]:
    """Save the file of a call, a result or a reference at this path. It appears there only once it is whole."""
    reference, target = _reference(file), Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the path of the file to write.")
    with NamedTemporaryFile(dir=target.parent, prefix=".reach-", delete=False) as partial:
        try:
            yield from gateway.transfer("GET", f"/v1/files/{reference}", {}, {}, sink=partial)
            partial.close()
            return Path(partial.name).replace(target)
        finally:
            Path(partial.name).unlink(missing_ok=True)


def _reference(file: Any) -> str:
    """Find the reference. Anything else may be a text file's content, which must not be sent in a URL."""
    if isinstance(file, Outcome):
        file = file.meta.get("file") or file.result
    reference = file.get("file") if isinstance(file, Mapping) else file
    if not (isinstance(reference, str) and _REFERENCE.fullmatch(reference)):
        raise ValueError("This is no stored file. Give a reach-file-... reference, or the call that returned a file.")
    return reference
