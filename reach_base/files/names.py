"""A file's name and media type: the checks of those that a caller gives, and the tidying of those from a service."""

import mimetypes
import re
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from pathlib import PurePosixPath

UNKNOWN_TYPE = "application/octet-stream"
# What file systems allow.
MAX_LENGTH = 255

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?(?<! )", re.ASCII)
_NOT_IN_A_NAME = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")
# Python's own table, which is the same on every host.
_TYPES = mimetypes.MimeTypes()


def filename_problem(filename: str) -> str | None:
    if _NOT_IN_A_NAME.search(filename) or filename in (".", ".."):
        return "must have a filename with no folder and no control characters"
    return f"must have a filename of at most {MAX_LENGTH} characters" if len(filename) > MAX_LENGTH else None


def content_type_problem(content_type: str) -> str | None:
    is_valid = len(content_type) <= MAX_LENGTH and _MEDIA_TYPE.fullmatch(content_type)
    return None if is_valid else "must have a content_type such as application/pdf"


def name_and_type(filename: str, content_type: str) -> tuple[str, str]:
    """Make a usable name and type of whatever was given. Where one is missing, it follows from the other."""
    name = _NOT_IN_A_NAME.sub("_", re.split(r"[/\\]", filename)[-1]).strip()[-MAX_LENGTH:]
    if content_type_problem(content_type) or content_type == UNKNOWN_TYPE:
        content_type = _TYPES.types_map[True].get(PurePosixPath(name).suffix.lower(), UNKNOWN_TYPE)
    if not name.strip("."):
        name = "file" + (_TYPES.guess_extension(media_type(content_type)) or "")
    return name, content_type


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def filename_in(disposition: str) -> str:
    """Read the name in a Content-Disposition header, which has been decoded as Latin-1."""
    with suppress(UnicodeError):
        disposition = disposition.encode("latin-1").decode()
    header = Message()
    header["Content-Disposition"] = disposition
    try:
        # `filename*` comes last, and is the exact one.
        named = [value for key, value in header.get_params([], "content-disposition") if key.lower() == "filename"]
        return collapse_rfc2231_value(named[-1]) if named else ""
    except (TypeError, ValueError):
        return ""
