import gzip
import socket
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import addresses
from reach_base.deadline import Deadline
from reach_base.http import pool, transport
from reach_base.http.bodies import read_body
from reach_base.http.errors import ReplyMissing, ReplyTooLarge, ReplyUnreadable, RequestNotSent
from reach_base.http.messages import Origin, Request
from reach_base.http.transport import HttpTransport
from tests.support.http_service import CLOSE, RESET, Answer, run_http_service, serve_on_loopback
from tests.support.programs import wait_until

LIMIT = 1_000_000


class Client(HttpTransport):
    def __init__(self, url, max_connections=200):
        super().__init__(url, reply_bytes=LIMIT, max_connections=max_connections)

    def read(self, seconds=30):
        return self.send(Request("GET", "/"), Deadline.after(seconds), read_only=True)

    def write(self, seconds=30, body=b"{}"):
        return self.send(Request("POST", "/", body=body), Deadline.after(seconds))


@pytest.fixture
def server():
    with run_http_service() as running:
        yield running


@pytest.fixture
def client(server):
    with closing(Client(server.url)) as made:
        yield made


@pytest.fixture
def name_server(monkeypatch):
    """Answers for `crm.test` by calling its `answer`, which gives loopback addresses."""
    look_up = socket.getaddrinfo

    def fake(host, *arguments, **options):
        hosts = fake.answer() if host == "crm.test" else [host]
        return [found for address in hosts for found in look_up(address, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    return fake


def connections(server):
    return [request.connection for request in server.requests]


def encoded(encoding, body):
    return Answer(body=body, headers={"Content-Encoding": encoding})


def test_200_callers_at_once_keep_their_connections(server, client):
    everyone = threading.Barrier(200, timeout=30)
    server.on("*", "*", lambda _: Answer(json=everyone.wait()))
    with ThreadPoolExecutor(200) as threads:
        for _ in range(2):
            assert len({reply.body for reply in threads.map(lambda _: client.read(), range(200))}) == 200
    assert len(set(connections(server))) == 200


def test_waiting_for_a_free_connection_ends_at_the_deadline(server):
    release = threading.Event()
    server.on("*", "*", lambda _: Answer(json=release.wait(30)))
    with closing(Client(server.url, max_connections=1)) as client, ThreadPoolExecutor() as threads:
        first = threads.submit(client.read)
        wait_until(lambda: server.requests)
        with pytest.raises(RequestNotSent, match="became free") as raised:
            client.write(seconds=0.05)
        second = threads.submit(client.read)
        release.set()
        assert (raised.value.timed_out, first.result().status, second.result().status) == (True, 200, 200)
    assert connections(server) == [1, 1]


def test_failures_use_up_no_connections(server):
    server.on("*", "*", RESET, RESET, Answer())
    with closing(Client(server.url, max_connections=1)) as client:
        for _ in range(2):
            with pytest.raises(ReplyMissing):
                client.read()
        assert client.read().status == 200


def test_a_write_takes_only_a_connection_that_was_just_used(server, client, monkeypatch):
    monkeypatch.setattr(transport, "WRITE_IDLE_SECONDS", 30)
    client.write()
    client.write()
    monkeypatch.setattr(transport, "WRITE_IDLE_SECONDS", 0)
    client.read()
    client.write()
    assert connections(server) == [1, 1, 1, 2]
    wait_until(lambda: server.open_connections == {2})


def test_a_connection_that_the_service_closed_is_not_used_again(server, client):
    server.on("GET", "*", Answer(then=CLOSE))
    client.read()
    wait_until(lambda: not server.open_connections)
    assert client.write().status == 200


def test_a_request_that_dies_on_a_reused_connection_is_not_repeated(server, client):
    server.on("*", "*", Answer(), CLOSE, Answer())
    client.read()
    with pytest.raises(ReplyMissing) as raised:
        client.read()
    assert (raised.value.permanent, connections(server)) == (False, [1, 1])


def test_a_write_out_of_time_on_an_open_connection_is_not_sent(server, client):
    client.read()
    with pytest.raises(RequestNotSent):
        client.write(seconds=0)
    assert len(server.requests) == 1


def test_bytes_after_a_reply_never_become_the_next_calls_answer(server, client):
    stray = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale"
    server.on("*", "*", Answer(body=b"one" + stray, headers={"Content-Length": 3}), Answer(body="two"))
    assert [client.read().body, client.read().body] == [b"one", b"two"]


def test_idle_connections_are_closed_without_further_calls(server, client, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    for _ in range(2):
        assert client.read().status == 200
        wait_until(lambda: not server.open_connections, seconds=10)


def test_closing_lets_a_running_request_finish(server, client):
    server.on("*", "*", lambda _: client.close() or Answer(body="done"))
    assert client.write().body == b"done"
    wait_until(lambda: not server.open_connections, seconds=10)


def test_cookies_are_not_kept(server, client):
    server.on("*", "*", Answer(headers={"Set-Cookie": "session=ann"}))
    client.read()
    client.read()
    assert server.requests[1].headers["Cookie"] is None


@pytest.mark.parametrize("slowness", [{"delay": 10}, {"drip": 0.02}, {"drip_head": 0.05}])
def test_a_slow_or_dripping_reply_ends_at_the_deadline(server, client, slowness):
    server.on("*", "*", Answer(json="x" * 200, **slowness))
    with pytest.raises(ReplyMissing) as raised:
        client.read(seconds=0.3)
    assert raised.value.timed_out


def test_a_request_that_the_service_does_not_read_ends_at_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(ReplyMissing) as raised:
        Client(f"http://127.0.0.1:{deaf.getsockname()[1]}").write(seconds=0.3, body=bytes(32 * 2**20))
    assert raised.value.timed_out


def test_a_refusal_that_comes_halfway_through_an_upload_is_read(request):
    def refuse(connection):
        connection.recv(100)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    port, stop = serve_on_loopback(refuse)
    request.addfinalizer(stop)
    assert Client(f"http://127.0.0.1:{port}").write(body=bytes(32 * 2**20)).status == 413


def test_each_new_connection_looks_the_name_up_once_and_tries_every_answer(server, name_server):
    answers = [["::1"], ["::1", "127.0.0.1"]]
    name_server.answer = lambda: answers.pop(0)
    with closing(Client(f"http://crm.test:{server.port}")) as client:
        with pytest.raises(RequestNotSent):
            client.read()
        client.read()
        client.read()
    assert (answers, server.requests[0].headers["Host"]) == ([], f"crm.test:{server.port}")


def test_a_lookup_that_hangs_ends_at_the_deadline(server, name_server, request):
    release = threading.Event()
    request.addfinalizer(release.set)
    name_server.answer = lambda: release.wait(30) and []
    with pytest.raises(RequestNotSent) as raised:
        Client(f"http://crm.test:{server.port}").write(seconds=0.05)
    assert raised.value.timed_out


@pytest.mark.parametrize("host", ["127.0.0.1", "crm.test"])
def test_the_address_rule_is_applied_before_connecting(server, name_server, monkeypatch, host):
    # The rule is made to forbid the test's own server, so that a failure here reaches nothing else.
    monkeypatch.setattr(addresses, "host_problem", {"127.0.0.1": "is forbidden"}.get)
    name_server.answer = lambda: ["127.0.0.1"]
    with pytest.raises(RequestNotSent, match="is forbidden") as raised:
        Client(f"http://{host}:{server.port}").read()
    assert (raised.value.permanent, server.requests) == (True, [])


@pytest.mark.parametrize(
    ("url", "authority"),
    [
        ("https://CRM:443/a", "crm"),
        ("http://[::1]:8080", "[::1]:8080"),
        ("http://bücher:443", "xn--bcher-kva:443"),
    ],
)
def test_the_host_header_is_spelled_as_servers_expect(url, authority):
    assert Origin.of(url).authority == authority


@pytest.mark.parametrize(
    "answer",
    [
        encoded("gzip", gzip.compress(b"x" * LIMIT)),
        encoded("deflate", zlib.compress(b"x" * LIMIT)),
        encoded("UTF-8", b"x" * LIMIT),
        Answer(body=b"x" * LIMIT, headers={"Content-Length": None}, then=CLOSE),
    ],
)
def test_a_reply_of_exactly_the_limit_is_taken_whole(server, client, answer):
    server.on("*", "*", answer)
    assert client.read().body == b"x" * LIMIT


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer(body=[b"x" * LIMIT, b"x"]), ReplyTooLarge),
        (encoded("gzip", gzip.compress(b"x" * (LIMIT + 1))), ReplyTooLarge),
        (encoded("gzip", b"not gzip"), ReplyUnreadable),
        (encoded("br", b"abc"), ReplyUnreadable),
        (encoded("gzip, gzip", gzip.compress(gzip.compress(b"abc"))), ReplyUnreadable),
        (encoded("gzip", gzip.compress(b"abc")[:-4]), ReplyMissing),
        (Answer(body="abc", headers={"Content-Length": 4}, then=CLOSE), ReplyMissing),
        (Answer(body="abc", headers={"Content-Length": "9" * 5000}, then=CLOSE), ReplyMissing),
        (Answer(body="3\r\nabc\r\n", headers={"Transfer-Encoding": "chunked"}, then=CLOSE), ReplyMissing),
        (Answer(headers={"X-Padding": "x" * 300_000}), ReplyMissing),
    ],
)
def test_a_reply_that_is_too_large_damaged_or_cut_short_is_an_error(server, client, answer, kind):
    server.on("*", "*", answer, Answer(body="next"))
    with pytest.raises(kind):
        client.read()
    assert client.read().body == b"next"


def test_a_compression_bomb_takes_little_more_memory_than_the_limit(server, client):
    server.on("*", "*", encoded("gzip", gzip.compress(bytes(60 * LIMIT))))
    tracemalloc.start()
    with pytest.raises(ReplyTooLarge):
        client.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * LIMIT


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.binary(max_size=4), st.sampled_from([1, 65_536, 70_001]))), st.integers(1, 2000))
def test_gzip_members_survive_being_split_anywhere(runs, size):
    members = [pattern * count for pattern, count in runs]
    wire = b"".join(map(gzip.compress, members))
    chunks = [wire[start : start + size] for start in range(0, len(wire), size)]
    assert read_body(chunks, 200, {"content-encoding": "gzip"}, 10**8) == b"".join(members)
