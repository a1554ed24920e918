"""TLS contexts, shared because loading a trust store takes tens of milliseconds."""

import ssl
import threading
from functools import lru_cache

from reach_base.http.client_certificates import ClientCertificate

# Without it, every call of a first burst would load the store for itself.
_building = threading.Lock()


def tls_context(ca_cert: str | None, certificate: ClientCertificate | None = None) -> ssl.SSLContext:
    """Trusts only the PEM certificates given, or else the system's."""
    with _building:
        return _build(ca_cert, certificate)


def ca_cert_problem(ca_cert: str) -> str | None:
    if "PRIVATE KEY" in ca_cert:
        return "holds a private key; give only the certificate"
    try:
        tls_context(ca_cert)
    except (ssl.SSLError, TypeError, ValueError):
        return "must be the text of PEM certificates, starting with -----BEGIN CERTIFICATE-----"
    return None


@lru_cache(maxsize=256)
def _build(ca_cert: str | None, certificate: ClientCertificate | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca_cert)
    # An issuing CA can then be trusted without its root, as is the default from Python 3.13.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    if certificate:
        certificate.load_into(context)
    return context
