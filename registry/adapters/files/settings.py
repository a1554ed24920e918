"""What can be configured. Forms are generated from the titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters import payloads, servers
from registry.adapters.files.roots import DEFAULT_REGION
from registry.adapters.http import config_schemas
from registry.adapters.http.config_schemas import choice, text

DEFAULT_MAX_ENTRIES = 200
OPERATIONS = {
    "list": ("path", "subfolders", "max_entries"),
    "read": ("path", "subfolders", "format", "encoding"),
    "write": ("path", "subfolders", "format", "encoding", "overwrite", "content_from"),
}


def _switch(title: str, description: str, default: bool) -> dict[str, Any]:
    return {"title": title, "description": description, "type": "boolean", "default": default}


SERVICE = object_schema(
    {
        "root": text("Root", "sftp://host/folder, ftp://host/folder, s3://bucket/prefix, or a folder of this host."),
        "host_key": text("Host key", "For SFTP: the server's public key, as ssh-keyscan prints it.")
        | {"maxLength": 20_000},
        "starttls": _switch("Require TLS", "For FTP. When off, the password and the files travel in clear.", True),
        "region": text("Region", f"For S3. Left out, it is {DEFAULT_REGION}.") | {"pattern": "^[a-z0-9-]{1,40}$"},
        "endpoint_url": text("S3 server", "For S3 that is not Amazon's, such as https://s3.example:9000."),
        "ca_cert": servers.CA_CERT,
        "proxy": config_schemas.SERVICE["properties"]["proxy"],
    },
    "root",
)

ENDPOINT = object_schema(
    {
        "operation": choice("Operation", "What is done at the path.", *OPERATIONS),
        "path": text("Path", "Below the root, with parameters in braces: invoices/{number}.csv."),
        "subfolders": _switch("Allow subfolders", "Lets a parameter hold slashes.", False),
        "format": choice("Format", "How the file is read or written.", *payloads.FORMATS, default="text"),
        "encoding": text("Encoding", "That of a text or JSON file, such as utf-16 or gb18030.") | {"default": "utf-8"},
        "content_from": text("Content", "The parameter that a write puts in the file.") | {"default": "content"},
        "overwrite": _switch("Replace files", "When off, a write to a name that is taken is refused.", False),
        "max_entries": {
            "title": "Entry limit",
            "description": "The most that one listing returns. The parameter `after` continues it.",
            "type": "integer",
            "minimum": 1,
            "maximum": 10_000,
            "default": DEFAULT_MAX_ENTRIES,
        },
    },
    "operation",
)

_KEY_USER = text("User name", "Whom the key logs in as.")
_KEY_ID = text("Access key ID", "The secret is the secret access key.") | {"pattern": "^[!-~]+$"}
SECRETS = {
    "basic": text("Password", "That of the SFTP or FTP user."),
    "ssh_key": text("Private key", "In OpenSSH or PEM form, without a passphrase.") | {"maxLength": 20_000},
    "access_key": text("Secret access key", "It signs each request, and is never sent."),
}
CREDENTIALS = {
    "basic": servers.USER_AND_PASSWORD,
    "ssh_key": object_schema({"username": _KEY_USER}, "username"),
    "access_key": object_schema({"access_key_id": _KEY_ID}, "access_key_id"),
}
