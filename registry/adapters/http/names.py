"""Which header and query names may be used, and which a service would take for the same one."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_HEADER_TEXT = re.compile(r"[^\t\x20-\x7e\xa0-\xff]")
_SET_BY_GATEWAY = re.compile(
    "host|content-length|content-encoding|transfer-encoding|accept-encoding|connection|keep-alive|upgrade"
    "|te|trailer|expect|proxy-.*|idempotency-key|traceparent|tracestate|x-trace-id"
)
# These say who is asking, or change what is asked for.
_NOT_FOR_CALLERS = re.compile(
    "authorization|cookie|content-type|forwarded|x-forwarded-.*|x-real-ip|x-original-ur[il]|x-rewrite-url"
    "|x-http-method|x-http-method-override|x-method-override"
)


def header_key(name: str) -> str:
    """CGI-style servers read `X_Tenant` as `X-Tenant`."""
    return name.lower().replace("_", "-")


def header_name_problem(name: str, *, for_parameter: bool = False) -> str | None:
    if not _TOKEN.fullmatch(name):
        return "is not a valid header name"
    if _SET_BY_GATEWAY.fullmatch(header_key(name)):
        return f"cannot set {name}, which Agent-Reach manages itself"
    if for_parameter and _NOT_FOR_CALLERS.fullmatch(header_key(name)):
        return f"cannot set {name}, which is not for a caller to choose"
    return None


def header_value_problem(value: str) -> str | None:
    if _NOT_HEADER_TEXT.search(value):
        return "goes in a header, so it can hold only Latin-1 text with no line breaks or control characters"
    if value != value.strip(" \t"):
        return "goes in a header, so it cannot start or end with a space"
    return None


def shadows_header(name: str, taken: Iterable[str]) -> bool:
    return any(header_key(name) == header_key(other) for other in taken)


def shadows_field(name: str, taken: Iterable[str]) -> bool:
    """Some frameworks ignore case, read `a.b` as `a_b`, or let `key[]` replace `key`."""
    for other in taken:
        shorter, longer = sorted((_field_key(name), _field_key(other)), key=len)
        if longer == shorter or longer.startswith(f"{shorter}["):
            return True
    return False


def _field_key(name: str) -> str:
    return name.strip().lower().replace(".", "_").replace(" ", "_")
