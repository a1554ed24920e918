"""Signs a request with an HMAC over the bytes that are sent."""

import base64
import hashlib
import hmac
import re
import time
from dataclasses import replace
from secrets import token_hex

from reach_base.event_loop import will_take
from reach_base.http.messages import SCANNED_BYTES_A_STEP, Request
from reach_base.problems import printable
from registry.adapters.base import Config

PLACEHOLDERS = ("method", "path", "timestamp", "nonce", "body_digest", "body", "key_id")

_PLACEHOLDER = re.compile(rb"\{(\w+)\}")


def signed(request: Request, config: Config, key: str) -> Request:
    body = request.body or b""
    will_take(len(body) // SCANNED_BYTES_A_STEP)
    algorithm: str = config["algorithm"]
    values = {
        "method": request.method,
        "path": request.target,
        "timestamp": str(int(time.time() * (1000 if config["timestamp_unit"] == "milliseconds" else 1))),
        "nonce": token_hex(16),
        "body_digest": _encoded(hashlib.new(algorithm, body).digest(), config),
        "key_id": config.get("key_id", ""),
    }
    parts = {name.encode(): value.encode() for name, value in values.items()} | {b"body": body}
    message = _PLACEHOLDER.sub(lambda found: parts[found[1]], config["string_to_sign"].encode())
    signature = hmac.digest(key.encode(), message, algorithm)
    values["signature"] = config.get("prefix", "") + _encoded(signature, config)
    headers = {name: values[field.removesuffix("_header")] for field, name in header_names(config).items()}
    return replace(request, headers={**request.headers, **headers})


def header_names(config: Config) -> dict[str, str]:
    """By the config field that names each."""
    fields = ["signature_header", "timestamp_header", "nonce_header", *(["key_id_header"] * ("key_id" in config))]
    return {field: config[field] for field in fields}


def template_problem(config: Config) -> str | None:
    used = [name.decode() for name in _PLACEHOLDER.findall(config["string_to_sign"].encode())]
    known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
    if unknown := [name for name in used if name not in PLACEHOLDERS]:
        return f"has {{{printable(unknown[0])}}}, which is not one of {known}"
    if "key_id" in used and "key_id" not in config:
        return "has {key_id}, so key_id must be set"
    return None if used else f"must have at least one of {known}"


def _encoded(digest: bytes, config: Config) -> str:
    return digest.hex() if config["encoding"] == "hex" else base64.b64encode(digest).decode()
