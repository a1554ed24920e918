import select
import socket
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from reach_base.deadline import Deadline
from reach_base.http import tls
from reach_base.http.connection import fixed_login
from registry.adapters.base import Attempt, Limits, Login
from registry.adapters.errors import NoAnswer, NotSent
from registry.adapters.http import HttpAdapter
from tests.support.certificates import Authority
from tests.support.http_service import CLOSE, HANG, Answer, run_http_service, serve_on_loopback

POST = {"method": "POST", "path": "/x"}
CA = Authority()


@pytest.fixture
def secure():
    with run_http_service(tls=CA.server_context()) as running:
        yield running


@pytest.fixture
def proxy():
    """Forwards and tunnels to loopback ports, keeping the bytes that clients send it."""
    seen = bytearray()

    def relay(client):
        first = client.recv(65536)
        seen.extend(first)
        method, target, _ = first.decode("latin-1").split(maxsplit=2)
        port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(first)
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(65536):
                seen.extend(data if source is client else b"")
                (upstream if source is client else client).sendall(data)

    port, stop = serve_on_loopback(relay)
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", seen=seen)
    stop()


def test_a_private_ca_is_trusted(secure, call):
    assert call(POST, {"a": "x" * 200_000}, {"base_url": secure.url, "ca_cert": CA.pem}) == {"ok": True}
    assert secure.requests[0].json() == {"a": "x" * 200_000}


def test_the_systems_trust_store_is_the_default(secure, call, tmp_path, monkeypatch, request):
    (tmp_path / "store.pem").write_text(CA.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "store.pem"))
    tls._build.cache_clear()
    request.addfinalizer(tls._build.cache_clear)
    assert call(config={"base_url": secure.url}) == {"ok": True}


@pytest.mark.parametrize("trust", [{}, {"ca_cert": Authority().pem}])
def test_an_untrusted_certificate_gets_no_request(secure, failure, trust):
    error = failure(NotSent, POST, config={"base_url": secure.url, **trust})
    assert "certificate is not trusted" in error.message
    assert (error.transient, secure.requests) == (False, [])


def test_a_certificate_for_another_name_gets_no_request(failure):
    with run_http_service(tls=CA.server_context("other.test")) as impostor:
        error = failure(NotSent, POST, config={"base_url": impostor.url, "ca_cert": CA.pem})
        assert ("mismatch" in error.message, impostor.requests) == (True, [])


def test_a_certificate_is_checked_against_the_name_and_not_the_address(call):
    with run_http_service(tls=CA.server_context("localhost")) as named:
        call(config={"base_url": f"https://localhost:{named.port}", "ca_cert": CA.pem})
        assert named.requests[0].headers["Host"] == f"localhost:{named.port}"


def test_a_handshake_that_stalls_is_a_timeout_with_nothing_sent(failure):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = {"base_url": f"https://127.0.0.1:{silent.getsockname()[1]}", "ca_cert": CA.pem}
        assert failure(NotSent, POST, config=config, seconds=0.2).code == "timeout"


def test_a_reply_that_drips_over_tls_ends_at_the_deadline(secure, failure):
    secure.on("*", "*", Answer(json="x" * 500, drip=0.02))
    assert failure(NoAnswer, config={"base_url": secure.url, "ca_cert": CA.pem}, seconds=0.5).code == "timeout"


def test_plain_http_is_forwarded_by_the_proxy(service, proxy, call):
    assert call(POST, {"a": 1}, {"proxy": proxy.url}) == {"ok": True}
    assert proxy.seen.startswith(f"POST {service.url}/x HTTP/1.1\r\nHost: 127.0.0.1:{service.port}".encode())
    assert service.requests[0].json() == {"a": 1}


def test_https_goes_through_one_tunnel_that_hides_the_credential(secure, proxy, adapter_for):
    adapter = adapter_for(base_url=secure.url, ca_cert=CA.pem, proxy=proxy.url)
    for _ in range(2):
        adapter.execute(Attempt({"path": "/x"}, {}, Deadline.after(10), True, Login("bearer", {}, "hunter2")))
    assert proxy.seen.startswith(f"CONNECT 127.0.0.1:{secure.port} HTTP/1.1".encode())
    assert b"hunter2" not in proxy.seen
    sent = [(request.target, request.headers["Authorization"], request.connection) for request in secure.requests]
    assert sent == [("/x", "Bearer hunter2", 1)] * 2


def test_the_proxys_login_opens_the_tunnel_and_does_not_go_through_it(secure, proxy):
    config = {"base_url": secure.url, "ca_cert": CA.pem, "proxy": proxy.url}
    with closing(HttpAdapter(config, Limits(proxy_login=fixed_login("ann", "pw")))) as adapter:
        adapter.execute(Attempt({"path": "/x"}, {}, Deadline.after(10), True))
    assert b"\r\nProxy-Authorization: Basic YW5uOnB3\r\n\r\n" in proxy.seen
    assert "Proxy-Authorization" not in secure.requests[0].headers


def test_a_download_may_be_under_the_services_ca_or_the_systems(secure, call, tmp_path, monkeypatch, request):
    public = Authority()
    (tmp_path / "store.pem").write_text(public.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "store.pem"))
    tls._build.cache_clear()
    request.addfinalizer(tls._build.cache_clear)
    for authority in (CA, public):
        with run_http_service(tls=authority.server_context()) as bucket:
            secure.on("GET", "/x", Answer(status=302, headers={"Location": f"{bucket.url}/signed"}))
            assert call(config={"base_url": secure.url, "ca_cert": CA.pem}) == {"ok": True}
            assert len(bucket.requests) == 1


@pytest.mark.parametrize(
    ("answer", "transient"),
    [
        (Answer(status=403), False),
        (Answer(status=407), False),
        (Answer(status=502), True),
        (CLOSE, True),
        (HANG, True),
    ],
)
def test_a_refused_tunnel_is_not_sent(service, secure, failure, answer, transient):
    service.on("CONNECT", "*", answer)
    config = {"base_url": secure.url, "ca_cert": CA.pem, "proxy": service.url}
    assert failure(NotSent, POST, config=config, seconds=0.5).transient == transient
    assert ([request.method for request in service.requests], secure.requests) == (["CONNECT"], [])


def test_a_forwarding_proxy_that_wants_a_login_is_not_the_service_refusing(service, failure):
    service.on("*", "*", Answer(status=407))
    assert "proxy refused" in failure(NotSent, POST, config={"proxy": service.url}).message


def test_proxies_and_logins_in_the_environment_are_ignored(service, proxy, call, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy.url)
    call()
    assert (proxy.seen, service.requests[0].headers["Authorization"]) == (b"", None)
