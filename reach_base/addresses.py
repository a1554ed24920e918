"""The one address rule: private and loopback addresses are normal, link-local ones are refused.

Link-local addresses are where clouds hand out the machine's own credentials. An address that a service names, as
in a redirect, must also be no more private than the service's own.
"""

import re
import socket
from collections.abc import Iterable
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote, urlsplit

from reach_base.deadline import Deadline, Overrun

# The metadata services that are outside the link-local ranges: AWS and Google over IPv6, and Alibaba Cloud.
_METADATA = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))
# Their well-known names, for a proxy or a jump host, which looks a name up where the answer cannot be checked.
_METADATA_NAMES = frozenset(("metadata.google.internal", "metadata.goog", "instance-data.ec2.internal"))
# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible, translated, and NAT64's two.
_IPV4_CARRIERS = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")))
# Connecting to 0.0.0.0 reaches this machine too, and the ranges above make 0.0.0.1 of ::1.
_THIS_MACHINE = tuple(map(ip_network, ("127.0.0.0/8", "0.0.0.0/8")))
# Parsers disagree about these, so a URL that holds one could be checked as one host and used as another.
_AMBIGUOUS = re.compile(r"[\x00-\x20\x7f-\x9f\\]")
_HOST_NAME = re.compile(r"[A-Za-z0-9_.-]+")


class AddressRefused(Exception):
    """A host is, or resolves to, an address that the rule forbids."""


class Privacy(IntEnum):
    """How few can reach an address: anyone, those in one network, or one machine."""

    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2


def url_problem(url: str) -> str | None:
    """Why nothing may be sent to this URL, worded to follow a field's name. It never quotes the URL."""
    if _AMBIGUOUS.search(url):
        return "must not contain spaces, backslashes or control characters"
    try:
        parts = urlsplit(url)
    except ValueError:
        return "is not a valid URL"
    if parts.scheme not in ("http", "https"):
        return "must start with http:// or https://"
    if "@" in parts.netloc:
        return "must not contain a user name or password"
    if not parts.hostname:
        return "must name a host"
    try:
        valid_port = parts.port != 0
    except ValueError:
        valid_port = False
    if not valid_port:
        return "must have a port from 1 to 65535"
    plain = _plain_host(parts.hostname)
    if not _HOST_NAME.fullmatch(plain) and not _literal(plain):
        return "does not name a valid host"
    return host_problem(parts.hostname)


def host_problem(host: str) -> str | None:
    """Why this host is refused. What a name resolves to is checked on connecting."""
    address = _destination(plain := _plain_host(host))
    if plain.lower() in _METADATA_NAMES or (address and (address.is_link_local or address in _METADATA)):
        return "is a link-local or cloud metadata address, which is never allowed"
    return None


def privacy_of(host: str) -> Privacy:
    """A name counts as public, unless it is `localhost`. Where its addresses are known, ask about those."""
    if (address := _destination(plain := _plain_host(host))) is None:
        return Privacy.LOOPBACK if plain.lower().rpartition(".")[2] == "localhost" else Privacy.PUBLIC
    if any(address in network for network in _THIS_MACHINE):
        return Privacy.LOOPBACK
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return Privacy.PUBLIC if address.is_global and not is_site_local else Privacy.PRIVATE


def allowed_answers(host: str, answers: Iterable[str]) -> list[str]:
    """The distinct answers of a lookup, in order. One forbidden answer refuses the host."""
    distinct = list(dict.fromkeys(answers))
    for answer in distinct:
        if problem := host_problem(answer):
            subject = host if answer == host else f"{host} resolves to {answer}, and that"
            raise AddressRefused(f"{subject} {problem}")
    return distinct


def resolve(host: str, port: int, deadline: Deadline) -> list[str]:
    """The checked addresses of a host. Connect to these and not to the name, whose answer may change.

    Raises `AddressRefused`, `TimeoutError` at the deadline, or another `OSError` if the lookup fails.
    """
    if _literal(host):
        return allowed_answers(host, [host])
    try:
        found = deadline.run(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except Overrun:
        raise TimeoutError("the name lookup timed out") from None
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None
    return allowed_answers(host, (str(address[0]) for *_, address in found))


def _plain_host(host: str) -> str:
    """The host as a resolver reads it, in ASCII and without brackets or a final dot. Empty if it cannot."""
    bare = host.strip("[]")
    if ":" in bare:
        return bare.partition("%")[0].rstrip(".")
    try:
        return unquote(bare).encode("idna").decode().rstrip(".")
    except UnicodeError:
        return ""


def _destination(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a literal leads to, which for some in IPv6 is one in IPv4."""
    address = _literal(host)
    if isinstance(address, IPv6Address) and any(address in carrier for carrier in _IPV4_CARRIERS):
        return IPv4Address(address.packed[-4:])
    return address


def _literal(host: str) -> IPv4Address | IPv6Address | None:
    try:
        # inet_aton reads the short, decimal, octal and hex spellings that resolvers accept too.
        return IPv6Address(host) if ":" in host else IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return None
