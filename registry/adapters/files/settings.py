"""The settings of the files adapter, and their checks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from reach_base.problems import Problem
from reach_base.schemas import declared_names, object_schema
from registry.adapters import errors, payloads, placeholders, servers
from registry.adapters.base import Config, Limits, Login, Params
from registry.adapters.fields import CA_CERT, PROXY, USER_AND_PASSWORD, choice, positive, switch, text
from registry.adapters.files import paths
from registry.adapters.files.paths import AFTER, DEFAULT_REGION, bucket_of, kind_of, own_parameters, request_of, root_of
from registry.adapters.files.store import Store
from registry.adapters.http.checks import proxy_problem

# Imported only for SFTP, as it needs paramiko.
_SSH = "registry.adapters.ssh"

DEFAULT_MAX_ENTRIES = 200
OPERATIONS = {
    "list": ("path", "subfolders", "max_entries"),
    "read": ("path", "subfolders", "format", "encoding"),
    "write": ("path", "subfolders", "format", "encoding", "overwrite", "content_from"),
}

_KEY_USER = text("User name", "Whom the key logs in as.")
_KEY_ID = text("Access key ID", "The secret is the secret access key.", pattern="^[!-~]+$")
SECRETS = {
    "basic": text("Password", "That of the SFTP or FTP user."),
    "ssh_key": text("Private key", "In OpenSSH or PEM form, without a passphrase.", maxLength=20_000),
    "access_key": text("Secret access key", "It signs each request, and is never sent."),
}
CREDENTIALS = {
    "basic": USER_AND_PASSWORD,
    "ssh_key": object_schema({"username": _KEY_USER}, "username"),
    "access_key": object_schema({"access_key_id": _KEY_ID}, "access_key_id"),
}

_SERVICE = {
    "root": text("Root", "sftp://host/folder, ftp://host/folder, s3://bucket/prefix, or a folder of this host."),
    "host_key": text("Host key", "For SFTP: the server's public key, as ssh-keyscan prints it.", maxLength=20_000),
    "starttls": switch("Require TLS", "For FTP. When off, the password and the files travel in clear.", default=True),
    "region": text("Region", f"For S3. Left out, it is {DEFAULT_REGION}.", pattern="^[a-z0-9-]{1,40}$"),
    "endpoint_url": text("S3 server", "For S3 that is not Amazon's, such as https://s3.example:9000."),
    "ca_cert": CA_CERT,
    "proxy": PROXY,
}

_ENDPOINT = {
    "operation": choice("Operation", "What is done at the path.", *OPERATIONS),
    "path": text("Path", "Below the root, with parameters in braces: invoices/{number}.csv."),
    "subfolders": switch("Allow subfolders", "Lets a parameter hold slashes.", default=False),
    "format": choice("Format", "How the file is read or written.", *payloads.FORMATS, default="text"),
    "encoding": text("Encoding", "That of a text or JSON file, such as utf-16 or gb18030.", default="utf-8"),
    "content_from": text("Content", "The parameter that a write puts in the file.", default="content"),
    "overwrite": switch("Replace files", "When off, a write to a name that is taken is refused.", default=False),
    "max_entries": positive(
        "Entry limit",
        "The most that one listing returns. The parameter `after` continues it.",
        maximum=10_000,
        default=DEFAULT_MAX_ENTRIES,
    ),
}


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


class FilesSettings(servers.ServerSettings):
    name = "files"
    description = "List, read and write files under one root: local, SFTP, FTP or S3"
    service_schema = object_schema(_SERVICE, "root")
    endpoint_schema = object_schema(_ENDPOINT, "operation")
    credential_schemas = CREDENTIALS

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        match kind_of(config):
            case "s3":
                return [bucket_of(config).url, *filter(None, [config.get("proxy")])]
            case "sftp":
                return [str(root_of(config)), " ".join(config["host_key"].split())]
            case "ftp":
                # Switching TLS off shows the password to the network, so it must be given again.
                return [str(root_of(config)) + ("" if config.get("starttls", True) else " in clear")]
        return [config["root"]]

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        return kind_of(config) == "local"

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
        return cls.touches_host(config)

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("operation") in ("list", "read") else "write"

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterator[str]:
        if action == "read" and endpoint["operation"] == "write":
            yield "cannot be read, as this writes a file"

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        # FTP cannot rename only if a name is free, so of two writes at once, one could replace the other's file.
        return 1 if kind_of(config) == "ftp" else super().default_slots(config, limits)

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        name = kind_of(config)
        if not config["root"].startswith(("/", "sftp://", "ftp://", "s3://")):
            yield Problem("root", "must be an absolute path, or start with sftp://, ftp:// or s3://")
            return
        for setting in sorted(config.keys() - {"root", *KINDS[name].settings}):
            yield Problem(setting, f"does not apply to a root of the kind '{name}'")
        try:
            KINDS[name].store_class()
        except ImportError:
            yield Problem("root", errors.install_hint("files"))
            return
        if name != "local":
            yield from placeholders.problems_of(bucket_of if name == "s3" else root_of, config)
        if name == "sftp" and (problem := resolve_name(_SSH).host_key_problem(config.get("host_key", ""))):
            yield Problem("host_key", problem)
        yield from placeholders.field_problems(config, proxy=proxy_problem)
        yield from servers.ca_cert_problems(config)

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        operation = endpoint["operation"]
        yield from placeholders.misplaced(endpoint, OPERATIONS, cls.endpoint_schema)
        if "path" not in endpoint and operation != "list":
            yield Problem("path", "is required")
        else:
            yield from paths.template_problems(endpoint)
        own = [name for name in own_parameters(endpoint) if name != AFTER or name in declared_names(input_schema)]
        used = {"path": placeholders.names_in(endpoint.get("path", "")), "operation": own}
        yield from placeholders.declaration_problems(used, input_schema)
        try:
            "a".encode(endpoint.get("encoding", "utf-8"))
        except (LookupError, ValueError):
            yield Problem("encoding", "is not a known text encoding")

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type != "ssh_key":
            return super().check_login(login)
        try:
            problem = resolve_name(_SSH).private_key_problem(login.secret)
        except ImportError:
            problem = errors.install_hint("files")
        return [Problem("secret", problem)] if problem else []

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterator[Problem]:
        if login.type not in (types := KINDS[kind_of(config)].logins):
            cause = f"must be {' or '.join(types)} for this root" if types else "is of no use to a folder"
            yield Problem("type", cause)

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        return SECRETS[type_]

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        # A key file in the root may have other line endings than the one that was pasted.
        lines = [line.strip() for line in login.secret.splitlines() if len(line) > 40 and "-----" not in line]
        return [login.secret, *lines]

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        return (
            own_parameters(endpoint) if (endpoint["operation"], endpoint.get("format")) == ("write", "binary") else ()
        )

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        return param in cls.file_params(endpoint)

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return placeholders.problems_of(request_of, endpoint, params)
