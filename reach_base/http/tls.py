"""TLS for outbound connections: the contexts, and the certificates with which a client proves who it is."""

import os
import ssl
import tempfile
import threading
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

# Without it, every call of a first burst would load the store for itself.
_building = threading.Lock()


@dataclass(frozen=True)
class ClientCertificate:
    # PEM text, the client's own certificate first.
    chain: str
    key: str = field(repr=False)

    def load_into(self, context: ssl.SSLContext) -> None:
        # `ssl` reads keys only from files. This one is private, brief, and useless without a password held in memory.
        password = os.urandom(32).hex().encode()
        key = serialization.load_pem_private_key(self.key.encode(), None)
        with tempfile.NamedTemporaryFile(prefix="reach-") as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password)))
            file.writelines(certificate.public_bytes(Encoding.PEM) for certificate in _certificates(self.chain))
            file.flush()
            context.load_cert_chain(file.name, password=password)


def chain_problem(chain: str) -> str | None:
    if "PRIVATE KEY" in chain:
        return "holds a private key; give only the certificates"
    try:
        _certificates(chain)[0].public_key()
    except (ValueError, UnsupportedAlgorithm):
        return "must be the text of PEM certificates, starting with -----BEGIN CERTIFICATE-----"
    return None


# Reading an RSA key takes tens of milliseconds, and every attempt asks.
@lru_cache(maxsize=1024)
def key_problem(certificate: ClientCertificate) -> str | None:
    """Say what is wrong with the key of a chain that has passed `chain_problem`, if anything."""
    try:
        key = serialization.load_pem_private_key(certificate.key.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "must be the text of a PEM private key, without a passphrase"
    if key.public_key() != _certificates(certificate.chain)[0].public_key():
        return "is not the key of the first certificate in config.certificate"
    return None


def chain_expiry(chain: str) -> datetime:
    return min(certificate.not_valid_after_utc for certificate in _certificates(chain))


@lru_cache(maxsize=1024)
def _certificates(chain: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(chain.encode())


def tls_context(
    ca_cert: str | None, certificate: ClientCertificate | None = None, system_cas: bool = False
) -> ssl.SSLContext:
    """Give a context that trusts these PEM certificates, and the system's if there are none or with `system_cas`.

    Contexts are shared, because loading a trust store takes tens of milliseconds.
    """
    with _building:
        return _build(ca_cert, certificate, bool(ca_cert) and system_cas)


def ca_cert_problem(ca_cert: str) -> str | None:
    if "PRIVATE KEY" in ca_cert:
        return "holds a private key; give only the certificate"
    try:
        tls_context(ca_cert)
    except (ssl.SSLError, TypeError, ValueError):
        return "must be the text of PEM certificates, starting with -----BEGIN CERTIFICATE-----"
    return None


@lru_cache(maxsize=256)
def _build(ca_cert: str | None, certificate: ClientCertificate | None, system_cas: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca_cert)
    if system_cas:
        context.load_default_certs()
    # An issuing CA can then be trusted without its root, as is the default from Python 3.13.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    if certificate:
        certificate.load_into(context)
    return context
