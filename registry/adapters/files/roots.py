"""What a service's `root` says, and which other settings go with it."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.adapters.base import Config
from registry.adapters.files.paths import Steps
from registry.adapters.servers import Server

DEFAULT_REGION = "us-east-1"
_PORTS = {"sftp": 22, "ftp": 21}
_BUCKET = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/[^/]+)*)/?", re.ASCII)


@dataclass(frozen=True)
class Bucket:
    # What a key is added to.
    url: str
    prefix: Steps


def kind_of(config: Config) -> str:
    return "local" if config["root"].startswith("/") else config["root"].partition("://")[0]


def root_of(config: Config) -> Server:
    """For SFTP and FTP. Raises `InvalidInput`."""
    root = Server.at(config["root"], _PORTS, "root")
    if not root.path.isprintable():
        raise InvalidInput(Problem("root", "must not contain control characters"))
    return root


def bucket_of(config: Config) -> Bucket:
    """Raises `InvalidInput`."""
    if not (found := _BUCKET.fullmatch(config["root"])) or {".", ".."} & set(prefix := found[2].split("/")[1:]):
        raise InvalidInput(Problem("root", "must be s3://bucket or s3://bucket/prefix"))
    name, region = found[1], config.get("region", DEFAULT_REGION)
    if url := config.get("endpoint_url"):
        problem = url_problem(url) or (any(urlsplit(url.rstrip("/"))[2:]) and "must name only the server")
        raise_if_any([Problem("endpoint_url", problem)] if problem else [])
        return Bucket(f"{url.rstrip('/')}/{name}", tuple(prefix))
    host = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    # Amazon's certificate does not cover a name with dots.
    return Bucket(f"https://{host}/{name}" if "." in name else f"https://{name}.{host}", tuple(prefix))
