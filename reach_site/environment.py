"""Reads the environment variables, and says plainly when one is wrong."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path

CLUSTER_VARIABLES = ("DATABASE_URL", "REDIS_URL", "REACH_MASTER_KEYS")


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def number(name: str, default: int) -> int:
    value = text(name) or str(default)
    if not value.isdecimal() or int(value) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above zero, not '{value}'.")
    return int(value)


def fraction(name: str, default: float) -> float:
    value = text(name) or str(default)
    if not re.fullmatch(r"[01]|0?\.[0-9]+|1\.0*", value):
        raise ImproperlyConfigured(f"{name} must be a number from 0 to 1, such as {default}, not '{value}'.")
    return float(value)


def flag(name: str, default: bool) -> bool:
    value = text(name).lower()
    if value not in ("", "true", "1", "yes", "false", "0", "no"):
        raise ImproperlyConfigured(f"{name} must be true or false, not '{value}'.")
    return value in ("true", "1", "yes") if value else default


def some_of(name: str, choices: Collection[str]) -> list[str]:
    """The choices that the variable lists: all of them if it is unset, and none for `none`."""
    words = text(name).lower().replace(",", " ").split() or list(choices)
    if words != ["none"] and not set(words) <= set(choices):
        raise ImproperlyConfigured(f"{name} must be 'none' or some of {', '.join(choices)}, not '{text(name)}'.")
    return [choice for choice in choices if choice in words]


def home() -> Path:
    try:
        return Path(text("REACH_HOME") or user_data_path("agent-reach", appauthor=False)).expanduser().resolve()
    except RuntimeError as error:
        raise ImproperlyConfigured(f"REACH_HOME cannot be used: {error}") from None


def is_cluster() -> bool:
    """Whether the variables of a cluster are set. Refuses if only some are."""
    if not (text("DATABASE_URL") or text("REDIS_URL")):
        return False
    if missing := [name for name in CLUSTER_VARIABLES if not text(name)]:
        raise ImproperlyConfigured(
            f"A cluster needs DATABASE_URL, REDIS_URL and REACH_MASTER_KEYS; not set: {', '.join(missing)}. "
            "To run embedded, unset DATABASE_URL and REDIS_URL."
        )
    return True


def postgres() -> dict[str, Any]:
    """DATABASE_URL as Django's settings for a database."""
    if not _url("DATABASE_URL", ("postgres", "postgresql"), "postgresql://user:password@host/database").path[1:]:
        raise ImproperlyConfigured("DATABASE_URL must name a database, as in postgresql://host/database.")
    try:
        return dict(dj_database_url.parse(text("DATABASE_URL")))
    except ValueError:
        raise ImproperlyConfigured("DATABASE_URL cannot be read; percent-encode its password.") from None


def redis_url() -> str:
    if not re.fullmatch(r"/?[0-9]*", _url("REDIS_URL", ("redis", "rediss"), "redis://host:6379/0").path):
        raise ImproperlyConfigured("REDIS_URL must end in a database's number, as in redis://host:6379/0.")
    return text("REDIS_URL")


def public_url() -> SplitResult | None:
    if not text("REACH_PUBLIC_URL"):
        return None
    url = _url("REACH_PUBLIC_URL", ("http", "https"), "https://reach.example.com")
    if not url.hostname or url.path.strip("/") or url.query or url.fragment or url.username:
        raise ImproperlyConfigured("REACH_PUBLIC_URL must be a scheme and host, as in https://reach.example.com.")
    # Browsers leave the default port out of the Origin header.
    netloc = url.netloc.lower().removesuffix({"http": ":80", "https": ":443"}[url.scheme])
    return url._replace(netloc=netloc, path="")


def model_url(name: str, model_name: str) -> str:
    """The base URL of an OpenAI-compatible server, or nothing if it is unset."""
    if not text(name):
        return ""
    if _url(name, ("http", "https"), "http://127.0.0.1:8080/v1").username is not None:
        raise ImproperlyConfigured(f"{name} must not hold a login; put the key in {name.removesuffix('URL')}KEY.")
    if not text(model_name):
        raise ImproperlyConfigured(f"{name} is set, so {model_name} must name the model to ask for.")
    return text(name)


def _url(name: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    # The value may hold a password, so the message never repeats it.
    with suppress(ValueError):
        url = urlsplit(text(name))
        if url.scheme in schemes and url.port != 0:
            return url
    raise ImproperlyConfigured(f"{name} must be a URL such as {example}.")
