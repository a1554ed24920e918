"""AES-256-GCM, and the master keys that encrypt all other keys."""

import base64
import hmac
import os
import ssl
from dataclasses import dataclass, field
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 32
NONCE_BYTES = 12


class DecryptionFailed(Exception):
    """The key is wrong, or the data was changed or moved from the place it was bound to."""


# There are only ever a few keys, and preparing one takes longer than encrypting a call with it.
_cipher = lru_cache(maxsize=64)(AESGCM)


# OpenSSL's generator, for what each call needs several of. `os.urandom` is a system call, and gives up the GIL.
random_bytes = ssl.RAND_bytes


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def encrypt(key: bytes, plaintext: bytes, bound_to: str) -> bytes:
    """Encrypt under a fresh nonce.

    The result decrypts only with the same `bound_to`, which names where it is stored.
    """
    nonce = random_bytes(NONCE_BYTES)
    return nonce + _cipher(key).encrypt(nonce, plaintext, bound_to.encode())


def decrypt(key: bytes, encrypted: bytes, bound_to: str) -> bytes:
    try:
        return _cipher(key).decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], bound_to.encode())
    except (InvalidTag, ValueError):
        raise DecryptionFailed(bound_to) from None


@dataclass(frozen=True)
class MasterKey:
    material: bytes = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "MasterKey":
        try:
            material = base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)
        except ValueError:
            material = b""
        if len(material) != KEY_BYTES:
            raise ValueError("a master key is 32 bytes in base64; `openssl rand -base64 32` makes one")
        return cls(material)

    @property
    def id(self) -> str:
        """Names the key in messages and rows without revealing it."""
        return hmac.digest(self.material, b"key id", "sha256").hex()[:8]

    def text(self) -> str:
        return base64.b64encode(self.material).decode()
