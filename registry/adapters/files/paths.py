"""Parses a service's root, and builds paths below it. No parameter can lead out of the root."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import Problem, raise_if_any
from registry.adapters import payloads, placeholders, servers
from registry.adapters.base import Config, Params

Steps = tuple[str, ...]

MAX_NAME_BYTES = 255
# S3 takes 1,024 with the root.
MAX_PATH_BYTES = 800
# Line breaks would end an FTP command, and servers on Windows read a backslash as a slash.
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f-\x9f\\]")
# Windows drops these endings, so `.. ` would be the parent there. A colon names a drive or a hidden stream.
_WINDOWS = re.compile(r"[. ]\Z|\A |\A[A-Za-z]:|:\$")

AFTER = "after"

DEFAULT_REGION = "us-east-1"
_PORTS = {"sftp": 22, "ftp": 21}
_BUCKET = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/[^/]+)*)/?", re.ASCII)


def template_problems(endpoint: Config) -> Iterator[Problem]:
    names = placeholders.names_in(endpoint.get("path", ""))
    for problem in placeholders.problems_of(steps_of, endpoint, dict.fromkeys(names, "xx")):
        yield Problem("path", problem.message)


def steps_of(endpoint: Config, params: Params) -> Steps:
    """Fill the endpoint's path and split it into names. Raises `InvalidInput`."""
    template, lists = endpoint.get("path", ""), endpoint["operation"] == "list"
    folder, _, last = template.rpartition("/")
    if lists and (optional := placeholders.sole_name(last)) and params.get(optional) is None:
        template = folder

    def checked(name: str, text: str) -> str:
        text = text.removesuffix("/") if lists else text
        if not text:
            raise placeholders.invalid_field(name, "cannot be empty")
        if "/" in text and not endpoint.get("subfolders"):
            raise placeholders.invalid_field(name, "must be one name, without a slash")
        return text

    path = placeholders.fill(template.removesuffix("/") if lists else template, params, checked)
    steps = tuple(path.split("/")) if path or not lists else ()
    too_long = f"makes a path of over {MAX_PATH_BYTES} bytes" if len(path.encode()) > MAX_PATH_BYTES else None
    if problem := next(filter(None, [too_long, *map(_step_problem, steps)]), None):
        raise placeholders.invalid_field(", ".join(placeholders.names_in(template)), problem)
    return steps


def is_hidden(name: str) -> bool:
    """Whether a name starts with a dot, as `.ssh`, `..` and a file that is still being written do."""
    return name.startswith(".")


def _step_problem(name: str) -> str | None:
    if not name:
        return "must be a path within the root, with no slash at either end and none doubled"
    if is_hidden(name):
        return "cannot have a name that starts with a dot"
    if _FORBIDDEN.search(name):
        return "cannot hold a backslash or a control character"
    if _WINDOWS.search(name):
        return "cannot have a name that starts with a space or a drive letter, ends with a space or a dot, or holds :$"
    return f"cannot have a name of over {MAX_NAME_BYTES} bytes" if len(name.encode()) > MAX_NAME_BYTES else None


def own_parameters(endpoint: Config) -> list[str]:
    return {"list": [AFTER], "read": [], "write": [endpoint.get("content_from", "content")]}[endpoint["operation"]]


def request_of(endpoint: Config, params: Params) -> tuple[Steps, str, bytes]:
    """Return a call's path, the name after which a listing continues, and the data to write. Raises `InvalidInput`."""
    operation = endpoint["operation"]
    placeholders.refuse_unused(params, placeholders.names_in(endpoint.get("path", "")) + own_parameters(endpoint))
    after = placeholders.text_of(AFTER, params) if operation == "list" and params.get(AFTER) is not None else ""
    data = b""
    if operation == "write":
        [name] = own_parameters(endpoint)
        if name not in params:
            raise placeholders.invalid_field(name, "is required")
        data = payloads.encoded(name, params[name], endpoint.get("format", "text"), endpoint.get("encoding", "utf-8"))
    return steps_of(endpoint, params), after, data


@dataclass(frozen=True)
class Bucket:
    # What a key is added to.
    url: str
    prefix: Steps


def kind_of(config: Config) -> str:
    return "local" if config["root"].startswith("/") else config["root"].partition("://")[0]


def root_of(config: Config) -> servers.Server:
    """Parse an SFTP or FTP root. Raises `InvalidInput`."""
    root = servers.Server.at(config["root"], _PORTS, "root")
    if not root.path.isprintable():
        raise placeholders.invalid_field("root", "must not contain control characters")
    return root


def bucket_of(config: Config) -> Bucket:
    """Parse an S3 root. Raises `InvalidInput`."""
    if not (found := _BUCKET.fullmatch(config["root"])) or {".", ".."} & set(prefix := found[2].split("/")[1:]):
        raise placeholders.invalid_field("root", "must be s3://bucket or s3://bucket/prefix")
    name, region = found[1], config.get("region", DEFAULT_REGION)
    if url := config.get("endpoint_url"):
        problem = url_problem(url) or (any(urlsplit(url.rstrip("/"))[2:]) and "must name only the server")
        raise_if_any([Problem("endpoint_url", problem)] if problem else [])
        return Bucket(f"{url.rstrip('/')}/{name}", tuple(prefix))
    host = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    # Amazon's certificate does not cover a name with dots.
    return Bucket(f"https://{host}/{name}" if "." in name else f"https://{name}.{host}", tuple(prefix))
