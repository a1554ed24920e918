"""Where master keys come from: REACH_MASTER_KEYS, or else a file in REACH_HOME. The first is current."""

import os
from pathlib import Path

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from reach_base.encryption import MasterKey, new_key


def key_file() -> Path:
    return settings.REACH_HOME / "master.key"


def source() -> str:
    return "REACH_MASTER_KEYS" if settings.REACH_MASTER_KEYS else str(key_file())


def load() -> list[MasterKey]:
    text = settings.REACH_MASTER_KEYS
    try:
        if not text and key_file().exists():
            text = key_file().read_text("utf-8-sig")
        return [MasterKey.parse(word) for word in text.replace(",", " ").split()]
    except ValueError as error:
        raise ImproperlyConfigured(f"{source()} does not hold valid master keys: {error}.") from None


def generate() -> None:
    """Put a new key at the top of the file. Older ones stay below it, for backups that need them."""
    keys = [MasterKey(new_key()), *load()]
    draft = key_file().with_suffix(".new")
    with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.writelines(f"{key.text()}\n" for key in keys)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(key_file())
    # The database must never hold data under a key that a power cut could take back.
    folder = os.open(settings.REACH_HOME, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
