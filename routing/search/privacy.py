"""What may be kept of a request in words, where no field name says which part is a secret."""

import re
from typing import Any

from reach_base.redaction.secrets import MASK, looks_sensitive
from reach_base.redaction.sensitive_fields import Marks
from reach_base.schemas.parts import walk

_INTRODUCES = re.compile(r"(?:[:=：是为]|\bis\b)\s*(?=\S)", re.IGNORECASE)
# Room for a name of two words, such as "API key".
_NAME_LENGTH = 24


def takes_secrets(schema: dict[str, Any]) -> bool:
    """Whether the history would hide one of these parameters."""
    names = (name for _, part in walk(schema) if isinstance(part, dict) for name in part.get("properties", ()))
    return Marks(schema).anywhere or any(map(looks_sensitive, names))


def without_stated_secret(text: str) -> str:
    """Cut after words such as "my password is", since nothing says where the secret ends."""
    for found in _INTRODUCES.finditer(text):
        before = text[max(found.start() - _NAME_LENGTH, 0) : found.start()]
        if looks_sensitive(" ".join(re.findall(r"\w+", before)[-2:])):
            return text[: found.end()] + MASK
    return text
