import ssl
from pathlib import Path

import pytest

from audit.alerts import raise_missing
from audit.models import Alert
from reach_base.http.tls import ClientCertificate
from reach_base.problems import InvalidInput
from registry.alerts import EXPIRY
from tests.support import cast
from tests.support.cast import ORDER, REFUND
from tests.support.certificates import Authority
from tests.support.http_service import run_http_service
from tests.support.token_server import TokenServer

AUTHORITY = Authority()


class Witness:
    """A server's TLS context that demands a certificate, and notes whose opened each connection."""

    def __init__(self):
        self.names = []
        self._context = AUTHORITY.server_context()
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.load_verify_locations(cadata=AUTHORITY.pem)

    def wrap_socket(self, connection, **options):
        stream = self._context.wrap_socket(connection, **options)
        self.names.append(stream.getpeercert()["subject"][0][0][1])
        return stream


@pytest.fixture
def bank(shop):
    witness = Witness()
    with run_http_service(witness) as service:
        service.names = witness.names
        config = {"base_url": service.url, "ca_cert": AUTHORITY.pem}
        cast.configure(services=[cast.http_service("shop", service.url, config=config)])
        yield service


def mtls(name, authority=AUTHORITY, **changes):
    certificate, key = authority.client(name)
    return cast.shop_key(type="mtls", config={"certificate": certificate}, secret=key) | changes


def test_each_certificate_has_connections_of_its_own(support, bank):
    cast.configure(credentials=[mtls("writer"), mtls("reader", access="read") | {"name": "reader"}])
    for name, params in [("query_order", ORDER), ("refund_order", REFUND), ("query_order", ORDER)]:
        assert support.call(name, params)["status"] == "success"
    assert [bank.names[request.connection - 1] for request in bank.requests] == ["reader", "writer", "reader"]
    assert bank.names == ["reader", "writer"]


def test_a_write_whose_certificate_is_refused_was_not_sent(support, bank):
    cast.configure(credentials=[mtls("outsider", Authority())])
    reply = support.call("refund_order", REFUND)
    assert (reply["status"], reply["error"]["side_effect"], bank.requests) == ("failed", "none", [])
    assert "client certificate" in reply["error"]["message"]


def test_a_certificate_combines_with_oauth_at_the_service_and_its_token_server(support, bank):
    certificate, key = AUTHORITY.client("gateway")
    tokens = TokenServer(bank, bank)
    bank.on("POST", "/token", tokens.issue)
    cast.configure(credentials=[tokens.credential(certificate=certificate) | {"private_key": key}])
    assert support.call("query_order", ORDER)["result"] == {"ok": True}
    assert bank.names == ["gateway", "gateway"]


@pytest.mark.parametrize("line_break", ["", " "])
def test_a_key_pasted_into_a_one_line_box_works(support, bank, line_break):
    credential = mtls("gateway")
    cast.configure(credentials=[credential | {"secret": credential["secret"].replace("\n", line_break)}])
    assert support.call("query_order", ORDER)["status"] == "success"


def test_the_key_is_on_disk_only_encrypted_private_and_while_it_loads():
    seen = {}

    class Context(ssl.SSLContext):
        def load_cert_chain(self, name, **options):
            seen.update(path=Path(name), mode=Path(name).stat().st_mode, text=Path(name).read_text())
            super().load_cert_chain(name, **options)

    ClientCertificate(*AUTHORITY.client("gateway")).load_into(Context(ssl.PROTOCOL_TLS_CLIENT))
    assert seen["text"].startswith("-----BEGIN ENCRYPTED PRIVATE KEY") and "BEGIN PRIVATE" not in seen["text"]
    assert not seen["mode"] & 0o077 and not seen["path"].exists()


def test_the_pair_is_checked_when_saved(bank):
    credential = mtls("gateway")
    for changes, message in [
        ({"secret": mtls("other")["secret"]}, "secret: is not the key of the first certificate"),
        ({"secret": "hunter2"}, "secret: must be the text of a PEM private key"),
        ({"config": {"certificate": "text"}}, "certificate: must be the text of PEM certificates"),
        ({"config": {"certificate": credential["secret"]}}, "certificate: holds a private key"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            cast.configure(credentials=[credential | changes])


def test_a_certificate_is_refused_for_a_service_without_tls(shop):
    with pytest.raises(InvalidInput, match="needs a service whose base_url starts with https"):
        cast.configure(credentials=[mtls("gateway")])


def test_the_expiry_is_read_from_the_certificate(bank):
    cast.configure(credentials=[mtls("gateway")])
    raise_missing(EXPIRY)
    assert [alert.kind for alert in Alert.objects.all()] == ["credential_expiring"]
