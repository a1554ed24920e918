"""A throwaway certificate authority for TLS tests."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Authority:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)  # Signs certificates and CRLs.
        self.pem = self._issue("Test CA", self._key, x509.BasicConstraints(ca=True, path_length=None), usage)

    def server_context(self, *names):
        """For a server with these DNS names, or else for 127.0.0.1."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as chain:
            chain.write(self.server_pem(*names))
            chain.flush()
            context.load_cert_chain(chain.name)
        return context

    def server_pem(self, *names):
        """Such a server's private key and certificate, for a program that reads them from a file."""
        subjects = [x509.DNSName(name) for name in names] or [x509.IPAddress(ip_address("127.0.0.1"))]
        key = ec.generate_private_key(ec.SECP256R1())
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        return private + self._issue("Test server", key, x509.SubjectAlternativeName(subjects))

    def client(self, name):
        """A client's certificate and private key, as PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        return self._issue(name, key), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def _issue(self, name, key, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Test CA"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=1),
        )
        # Python 3.13 verifies strictly, and then wants both identifiers.
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *identifiers]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
