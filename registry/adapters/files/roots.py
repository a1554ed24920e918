"""What a service's `root` says, and which other settings go with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.adapters import placeholders, servers
from registry.adapters.base import Config
from registry.adapters.errors import install_hint
from registry.adapters.files.paths import Steps
from registry.adapters.files.store import Store
from registry.adapters.http.checks import proxy_problem
from registry.adapters.servers import Server

DEFAULT_REGION = "us-east-1"
_PORTS = {"sftp": 22, "ftp": 21}
_BUCKET = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/[^/]+)*)/?", re.ASCII)


@dataclass(frozen=True)
class Kind:
    store: str
    settings: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()

    def store_class(self) -> type[Store]:
        """Raises `ImportError` if its driver is missing."""
        return resolve_name(f"{__package__}.{self.store}")


KINDS = {
    "local": Kind("local:LocalStore"),
    "sftp": Kind("sftp:SftpStore", ("host_key",), ("basic", "ssh_key")),
    "ftp": Kind("ftp:FtpStore", ("starttls", "ca_cert"), ("basic",)),
    "s3": Kind("s3:S3Store", ("region", "endpoint_url", "ca_cert", "proxy"), ("access_key",)),
}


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


def addresses(config: Config) -> list[str]:
    match kind_of(config):
        case "s3":
            return [bucket_of(config).url, *filter(None, [config.get("proxy")])]
        case "sftp":
            return [str(root_of(config)), " ".join(config["host_key"].split())]
        case "ftp":
            # Switching TLS off shows the password to the network, so it must be given again.
            return [str(root_of(config)) + ("" if config.get("starttls", True) else " in clear")]
    return [config["root"]]


def service_problems(config: Config) -> Iterator[Problem]:
    name = kind_of(config)
    if not config["root"].startswith(("/", "sftp://", "ftp://", "s3://")):
        yield Problem("root", "must be an absolute path, or start with sftp://, ftp:// or s3://")
        return
    for setting in sorted(config.keys() - {"root", *KINDS[name].settings}):
        yield Problem(setting, f"does not apply to a root of the kind '{name}'")
    try:
        KINDS[name].store_class()
    except ImportError:
        yield Problem("root", install_hint("files"))
        return
    if name != "local":
        yield from placeholders.problems_of(bucket_of if name == "s3" else root_of, config)
    if name == "sftp" and (
        problem := resolve_name("registry.adapters.ssh:host_key_problem")(config.get("host_key", ""))
    ):
        yield Problem("host_key", problem)
    if "proxy" in config and (problem := proxy_problem(config["proxy"])):
        yield Problem("proxy", problem)
    yield from servers.ca_cert_problems(config)
