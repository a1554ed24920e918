"""Inputs for secrets, which survive a form's errors without being echoed or stored.

When the form comes back, the box is empty and a ticked checkbox beside it carries what was typed, encrypted.
"""

import base64
import time
from collections.abc import Mapping
from typing import Any

from django import forms
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from audit.keyring import keyring
from reach_base.encryption import DecryptionFailed

# A form that was left open overnight can still be sent.
KEPT_SECONDS = 24 * 3600
# The value of a field whose kept secret is too old or cannot be decrypted.
EXPIRED = object()


class _Typed(str):
    """A value that was submitted. An initial one, which a link can supply, is never kept."""


class _SecretWidget(forms.Widget):
    def format_value(self, value: Any) -> None:
        return None

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        if typed := data.get(name):
            return _Typed(typed)
        return _decrypt(kept, name) if (kept := data.get(f"{name}-kept")) else typed

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        if not isinstance(value, _Typed):
            return super().render(name, None, attrs, renderer)
        return format_html(
            '{}<label class="reach-kept"><input type="checkbox" name="{}-kept" value="{}" checked>{}</label>',
            super().render(name, None, (attrs or {}) | {"required": False}, renderer),
            name,
            _encrypt(value, name),
            _("Use what I entered before, unless I type something new"),
        )


class SecretInput(_SecretWidget, forms.PasswordInput):
    def __init__(self, attrs: dict[str, Any]) -> None:
        super().__init__(attrs | {"autocomplete": "new-password"})


class SecretTextarea(_SecretWidget, forms.Textarea):
    def __init__(self, attrs: dict[str, Any]) -> None:
        super().__init__(attrs | {"autocomplete": "off"})


def _encrypt(secret: str, name: str) -> str:
    plain = f"{int(time.time())}:{secret}".encode()
    return base64.urlsafe_b64encode(keyring.encrypt(plain, f"typed secret:{name}")).decode()


def _decrypt(kept: str, name: str) -> object:
    try:
        plain = keyring.decrypt(base64.urlsafe_b64decode(kept), f"typed secret:{name}")
    except (ValueError, DecryptionFailed):
        return EXPIRED
    kept_at, _, secret = plain.decode().partition(":")
    return _Typed(secret) if time.time() - int(kept_at) < KEPT_SECONDS else EXPIRED
