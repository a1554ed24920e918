"""Sends a stored file as a download, which no browser shows or runs as a page of ours."""

import base64
from typing import Any

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from reach_base.files.content import File
from reach_base.files.names import UNKNOWN_TYPE


def download(request: Any, file: File, content_type: str = UNKNOWN_TYPE) -> StreamingHttpResponse:
    headers = {
        "Content-Type": content_type,
        "Content-Length": str(file.size),
        "Content-Disposition": str(content_disposition_header(True, file.filename)),
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(file.sha256)).decode()}:",
    }
    return StreamingHttpResponse(() if request.method == "HEAD" else file.pieces(), headers=headers)
