"""Tools that take and give files, and ways to store and fetch one as an agent's application does."""

import hashlib
import random
from datetime import timedelta
from email import policy
from email.parser import BytesParser

from django.apps import apps
from django.utils import timezone

from tests.support.http_service import Answer

# Over two chunks, and a length that base64 has to pad.
SCAN = random.Random(1).randbytes(2**20 + 1000)
PDF = {"Content-Type": "application/pdf"}


def tool(name, properties=None, endpoint=None, **changes):
    return {
        "name": name,
        "description": f"The tool {name}.",
        "input_schema": {"type": "object", "properties": properties or {}},
        "endpoint_config": {"service": "shop", "method": "POST", "path": f"/{name}"} | (endpoint or {}),
    } | changes


def fetch_scan(**changes):
    return tool("fetch_scan", endpoint={"method": "GET"}, **changes)


def attach_scan(**changes):
    properties = {"scan": {"type": ["string", "object"]}, "note": {"type": "string"}}
    return tool("attach_scan", properties, {"params": {"scan": {"in": "file"}}}, **changes)


def serve_scan(shop, body=SCAN, headers=PDF):
    shop.on("GET", "/fetch_scan", Answer(body=body, headers=headers))


def upload(api, content=SCAN, filename="scan.pdf", **query):
    return api.post("/v1/files", content, params={"filename": filename, **query}, headers=PDF)


def download(api, file, **query):
    return api.http.get(f"/v1/files/{file['file']}", params=query)


def described(file, content=SCAN, filename="scan.pdf", content_type="application/pdf"):
    about = {"filename": filename, "content_type": content_type, "size": len(content)}
    return {"file": file["file"], **about, "sha256": hashlib.sha256(content).hexdigest()}


def expire_all():
    apps.get_model("files.StoredFile").objects.update(expires_at=timezone.now() - timedelta(hours=1))


def parts_of(request):
    """Each part of a multipart body: its field, filename, type and bytes."""
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in BytesParser(policy=policy.HTTP).parsebytes(head + request.body).iter_parts()
    ]
