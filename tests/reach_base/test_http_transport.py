import asyncio
import gzip
import socket
import subprocess
import sys
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import addresses, event_loop
from reach_base.deadline import Deadline
from reach_base.event_loop import in_thread
from reach_base.http import transport
from reach_base.http.bodies import read_body
from reach_base.http.messages import Origin, ReplyMissing, ReplyTooLarge, ReplyUnreadable, Request, RequestNotSent
from reach_base.http.transport import HttpTransport
from tests.support.certificates import Authority
from tests.support.http_service import CLOSE, RESET, Answer, run_http_service, serve_on_loopback
from tests.support.programs import wait_until

LIMIT = 1_000_000


class Client(HttpTransport):
    def __init__(self, url, max_connections=200, **options):
        super().__init__(url, reply_bytes=LIMIT, max_connections=max_connections, **options)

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


@pytest.mark.parametrize("ending", [CLOSE, RESET])
@pytest.mark.parametrize("body", [None, b"{}"])
@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"])
def test_a_request_that_dies_on_a_reused_connection_is_not_repeated(server, client, monkeypatch, method, body, ending):
    monkeypatch.setattr(transport, "WRITE_IDLE_SECONDS", 30)
    server.on("*", "*", Answer(), ending, Answer())
    client.read()
    with pytest.raises(ReplyMissing) as raised:
        client.send(Request(method, "/", body=body), Deadline.after(30))
    assert (raised.value.permanent, connections(server)) == (False, [1, 1])


@pytest.mark.parametrize(
    ("method", "target", "body", "length"),
    [
        ("GET", "/a/../b//%2e%7E;c?", None, b""),
        ("DELETE", "//a?b=%2f&c=[|]", None, b""),
        ("POST", "/", b"", b"Content-Length: 0\r\n"),
        ("PUT", "/", b"\xc3\xab", b"Content-Length: 2\r\n"),
        ("PUT", "/", b"\xc3\xab" * 50_000, b"Content-Length: 100000\r\n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_request_is_sent_byte_for_byte(request, method, target, body, length):
    seen = bytearray()

    def record(connection):
        while len(seen) < len(expected) and (more := connection.recv(65536)):
            seen.extend(more)
        connection.sendall(b"HTTP/1.1 204 \r\n\r\n")

    port, stop = serve_on_loopback(record)
    request.addfinalizer(stop)
    head = f"{method} {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAccept-Encoding: gzip\r\nuser-agent: Zoë\r\n"
    expected = head.encode("latin-1") + length + b"\r\n" + (body or b"")
    Client(f"http://127.0.0.1:{port}").send(Request(method, target, {"user-agent": "Zoë"}, body), Deadline.after(10))
    assert seen == expected


@pytest.mark.parametrize(
    ("target", "headers"),
    [("/a b", {}), ("/ü", {}), ("", {}), ("/", {"A b": "c"}), ("/", {"A": "b\r\nC: d"}), ("/", {"A": "€"})],
)
def test_what_http_cannot_carry_is_not_sent(server, client, target, headers):
    with pytest.raises(RequestNotSent, match="not valid HTTP") as raised:
        client.send(Request("POST", target, headers), Deadline.after(30))
    assert (raised.value.permanent, server.requests) == (True, [])


def test_a_write_out_of_time_on_an_open_connection_is_not_sent(server, client):
    client.read()
    with pytest.raises(RequestNotSent):
        client.write(seconds=0)
    assert len(server.requests) == 1


def test_bytes_after_a_reply_never_become_the_next_calls_answer(server, client):
    stray = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale"
    server.on("*", "*", Answer(body=b"one" + stray, headers={"Content-Length": 3}), Answer(body="two"))
    assert [client.read().body, client.read().body] == [b"one", b"two"]


def test_bytes_on_an_idle_connection_never_become_the_next_calls_answer(request):
    answered, hung_up = threading.Event(), threading.Event()

    def serve(connection):
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfresh")
        answered.wait(30)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale")
        connection.recv(65536)
        hung_up.set()

    port, stop = serve_on_loopback(serve)
    request.addfinalizer(stop)
    client = Client(f"http://127.0.0.1:{port}")
    client.read()
    answered.set()
    assert hung_up.wait(10)
    assert client.read().body == b"fresh"


@pytest.mark.parametrize(
    ("reply", "body"),
    [
        (b"204 \r\n\r\n{}", b""),
        (b"200 \r\nContent-Length: 2\r\n\r\n{}<!-- 3 ms -->", b"{}"),
        (b"200 \nContent-Length: 2\n\n{}", b"{}"),
        (b"200 \r\nContent-Length: 2\r\ncontent-length: 2, 2\r\n\r\n{}", b"{}"),
        (b"200 \r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n", b"{}"),
        (b"103 \r\n\r\nHTTP/1.1 200 \r\nContent-Length: 2, 2\r\n\r\n{}", b"{}"),
    ],
)
def test_a_sloppy_reply_counts_if_its_meaning_is_clear(request, reply, body):
    port, stop = serve_on_loopback(lambda peer: peer.recv(65536) and peer.sendall(b"HTTP/1.1 " + reply))
    request.addfinalizer(stop)
    assert Client(f"http://127.0.0.1:{port}").write().body == body


def test_a_stream_that_breaks_off_gives_what_came_before(server, client):
    pieces = "3\r\none\r\n3\r\ntwo\r\n"
    server.on(
        "*",
        "*",
        Answer(body=pieces, headers={"Transfer-Encoding": "chunked", "Content-Length": None}, drip=0.001, then=CLOSE),
    )
    seen = bytearray()

    async def enough(piece):
        await in_thread(wait_until, lambda: not server.open_connections)
        seen.extend(piece)
        return seen.endswith(b"two")

    assert client.send(Request("GET", "/", enough=enough), Deadline.after(30)).body == b"onetwo"


def test_a_damaged_chunk_is_an_error_at_once(server, client):
    headers = {"Transfer-Encoding": "chunked", "Content-Length": None}
    server.on("*", "*", Answer(body="3\r\nabc\r\nnot a size\r\n", headers=headers, drip=0.001))
    with pytest.raises(ReplyMissing) as raised:
        client.read()
    assert (raised.value.status, raised.value.timed_out) == (200, False)


def test_a_transport_follows_the_process_to_another_loop(server, client):
    async def serve():
        with event_loop.adopted():
            return await event_loop.in_thread(client.read)

    assert [client.read().status, asyncio.run(serve()).status, client.read().status] == [200] * 3
    wait_until(lambda: len(server.open_connections) == 1, seconds=10)


def test_aiohttp_is_loaded_on_first_use_and_a_process_ends_quietly(server):
    program = f"""
import sys
from reach_base.deadline import Deadline
from reach_base.http.messages import Request
from reach_base.http.transport import HttpTransport
kept, dropped = (HttpTransport("{server.url}", reply_bytes=99, max_connections=1) for _ in range(2))
assert "aiohttp" not in sys.modules
for each in (dropped, kept):
    each.send(Request("GET", "/"), Deadline.after(30))
del dropped
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr, len(server.requests)) == (0, "", 2)


def test_idle_connections_are_closed_without_further_calls(server, client, monkeypatch):
    monkeypatch.setattr(transport, "IDLE_SECONDS", 0.05)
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


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refusal_that_comes_halfway_through_an_upload_is_read(request, scheme):
    authority = Authority()
    tls = authority.server_context()

    def refuse(connection):
        with tls.wrap_socket(connection, server_side=True) if scheme == "https" else connection as stream:
            stream.recv(100)
            stream.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    port, stop = serve_on_loopback(refuse)
    request.addfinalizer(stop)
    client, upload = Client(f"{scheme}://127.0.0.1:{port}", ca_cert=authority.pem), bytes(32 * 2**20)
    # The refusal races with the next write.
    assert {client.write(body=upload).status for _ in range(30)} == {413}


def test_each_new_connection_looks_the_name_up_once_and_tries_every_answer(server, name_server):
    answers = [["::1"], ["::1", "127.0.0.1"]]
    name_server.answer = lambda: answers.pop(0)
    with closing(Client(f"http://crm.test:{server.port}")) as client:
        with pytest.raises(RequestNotSent):
            client.read()
        client.read()
        client.read()
    assert (answers, server.requests[0].headers["Host"]) == ([], f"crm.test:{server.port}")


@pytest.mark.parametrize("host", ["127.1", "127.000.000.001", "2130706433", "[::ffff:127.0.0.1]"])
def test_any_spelling_of_an_address_is_reached_and_named_as_given(server, host):
    Client(f"http://{host}:{server.port}").read()
    assert server.requests[0].headers["Host"] == f"{host}:{server.port}"


def test_a_connection_opened_ahead_is_used(server, client):
    client.open_connection(Deadline.after(30))
    wait_until(lambda: server.open_connections)
    client.read()
    assert connections(server) == [1]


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
        (Answer(body="abc", headers={"Content-Length": None}, drip=0.01, then=RESET), ReplyMissing),
        (Answer(body="abc", headers={"Content-Length": "2, 3"}), ReplyMissing),
        (Answer(body="abc", headers={"Content-Length": None, "Transfer-Encoding": "gzip"}, then=CLOSE), ReplyMissing),
        (Answer(headers={"X-Padding": "x" * 300_000}), ReplyMissing),
        (Answer(headers={f"X-Padding-{number}": "x" * 1000 for number in range(900)}), ReplyMissing),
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

    async def chunks():
        for start in range(0, len(wire), size):
            yield wire[start : start + size]

    assert event_loop.run(read_body(chunks(), 200, {"content-encoding": "gzip"}, 10**8)) == b"".join(members)
