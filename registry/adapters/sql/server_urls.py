"""What the URLs of database servers have in common."""

import re
from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import URL

from reach_base.addresses import AddressRefused, host_problem, resolve
from reach_base.deadline import Deadline
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.sql.database import Account

# libpq reads a slash or an @ as a local socket, and a comma as a list of hosts.
_ONE_HOST = re.compile(r"[\w.-]+|[0-9A-Fa-f:.]+", re.ASCII)
_SYSTEM_ROOTS = ("sslrootcert", "system")
FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


def url_problems(url: URL, options: Mapping[str, Collection[str]]) -> Iterator[str]:
    """`options` are the only ones allowed, each with its choices if it has any."""
    if not url.host or not _ONE_HOST.fullmatch(url.host):
        yield "must name one host; local sockets and lists of hosts are not supported"
    elif problem := host_problem(url.host):
        yield problem
    if url.port is not None and not 0 < url.port < 65536:
        yield "must have a port from 1 to 65535"
    if not url.database:
        yield f"must name a database, as in {url.get_backend_name()}://user@host/name"
    if not url.query.keys() <= options.keys():
        yield f"has an option that is not allowed; the options are {', '.join(options)}"
    for name, choices in options.items():
        value = url.query.get(name)
        if isinstance(value, tuple):
            yield f"gives {name} twice"
        elif value and choices and value not in choices:
            yield f"must set {name} to one of {', '.join(choices)}"


def address(scheme: str, url: URL, default_port: int) -> str:
    host = str(url.host).lower()
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{url.port or default_port}"


def protection(url: URL) -> str:
    """How much TLS the URL insists on, worded to follow its address."""
    mode = url.query.get("sslmode", "verify-full" if "sslrootcert" in url.query else "")
    return f" with sslmode {mode}" if mode in ("require", "verify-ca", "verify-full") else ""


def names_files(url: URL) -> bool:
    return any(name in FILE_OPTIONS and (name, value) != _SYSTEM_ROOTS for name, value in url.query.items())


def trusts_system(url: URL) -> bool:
    return _SYSTEM_ROOTS in url.query.items()


def require_user(account: Account) -> str:
    """Left without one, a driver would log in as the gateway's own."""
    if not account.username:
        raise AuthenticationRefused("No database user is named. Give one in the credential or in the URL.")
    return account.username


def look_up(host: str, port: int, deadline: Deadline) -> list[str]:
    try:
        return resolve(host, port, deadline)
    except AddressRefused as error:
        raise NotSent(str(error), code="address_refused", transient=False) from None
    except OSError as error:
        raise NotSent(f"Could not look up {host}: {error}") from None
