"""librdkafka's mock cluster, behind a front that adds what the mock lacks: TLS and a SASL login."""

import base64
import ctypes
import hashlib
import hmac
import socket
import struct
from contextlib import ExitStack, closing, contextmanager

from confluent_kafka import cimpl

from tests.support.certificates import Authority
from tests.support.fronts import Front, run_front
from tests.support.http_service import CLOSE
from tests.support.subjects import SECRET

USER = "reach"
PRODUCE, OFFSET_COMMIT, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 8, 17, 18, 36
_AUTHENTICATION_FAILED = 58


def _frame(stream):
    size = stream.read(4)
    return size + stream.read(int.from_bytes(size, "big"))


def _body(request):
    """What follows the header, which ends with the client's id."""
    return request[14 + int.from_bytes(request[12:14], "big") :]


def _plain():
    message = yield
    yield b"" if message.endswith(f"\0{USER}\0{SECRET}".encode()) else None


def _scram(digest):
    """The server's side of RFC 5802."""
    first = (yield).removeprefix(b"n,,")
    challenge = b"r=%sserver,s=%s,i=4096" % (first.partition(b",r=")[2], base64.b64encode(b"salt"))
    final, _, proof = (yield challenge).partition(b",p=")
    said, salted = b",".join([first, challenge, final]), hashlib.pbkdf2_hmac(digest, SECRET.encode(), b"salt", 4096)
    client_key, server_key = (hmac.digest(salted, name, digest) for name in (b"Client Key", b"Server Key"))
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), said, digest)
    proved = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
    yield b"v=" + base64.b64encode(hmac.digest(server_key, said, digest)) if proved else None


class _Login:
    def answer(self, key, body):
        if key == SASL_HANDSHAKE:
            name = body[2:]
            self._steps = _plain() if name == b"PLAIN" else _scram(f"sha{name[-3:].decode()}")
            next(self._steps)
            return struct.pack(">hih", 0, 1, len(name)) + name
        if (said := self._steps.send(body[4:])) is not None:
            return struct.pack(">hhi", 0, -1, len(said)) + said
        words = b"unknown login " + body[4:].rpartition(b"\0")[2]
        return struct.pack(">hh", _AUTHENTICATION_FAILED, len(words)) + words + bytes(4)


def _offering_logins(versions):
    size, correlation, error, count = struct.unpack_from(">iihi", versions)
    if error:
        return versions
    added = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
    return struct.pack(">iihi", size + len(added), correlation, error, count + 2) + added + versions[14:]


class KafkaFront(Front):
    """Counts logins. Counts, and fails, the requests that publish."""

    def __init__(self, server_port, tls):
        super().__init__(server_port, b"")
        self._tls, self.logins = tls, 0

    def relay(self, plain):
        with (
            self._tls.wrap_socket(plain, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self._server_port)) as server,
            client.makefile("rb") as requests,
            server.makefile("rb") as answers,
        ):
            login = _Login()
            while request := _frame(requests):
                key = int.from_bytes(request[4:6], "big")
                if key in (SASL_HANDSHAKE, SASL_AUTHENTICATE):
                    self.logins += key == SASL_AUTHENTICATE
                    answer = request[8:12] + login.answer(key, _body(request))
                    client.sendall(struct.pack(">i", len(answer)) + answer)
                    continue
                self.requests += key == PRODUCE
                fault = self._fault if key == PRODUCE else None
                server.sendall(request)
                answer = _frame(answers)
                if fault == CLOSE:
                    return
                if fault is None:
                    client.sendall(_offering_logins(answer) if key == API_VERSIONS else answer)


class MockCluster:
    """The Python package can start one, but has none of the functions that steer it."""

    def __init__(self, brokers=1):
        self._library = library = ctypes.CDLL(cimpl.__file__)
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, brokers))
        self.ports = [int(each.rpartition(b":")[2]) for each in self.steer("cluster_bootstraps").split(b",")]

    def steer(self, function, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{function}")(self._cluster, *arguments)

    def create_topic(self, name, partitions=1):
        assert self.steer("topic_create", name.encode(), partitions, 1) == 0
        return name

    def fail_next(self, key, error):
        self.steer("push_request_errors_array", key, ctypes.c_size_t(1), (ctypes.c_int * 1)(error))

    def close(self):
        self.steer("cluster_destroy")
        self._library.rd_kafka_destroy(self._owner)


@contextmanager
def run_kafka(brokers=1):
    """Its config lists the first broker alone."""
    with closing(MockCluster(brokers)) as cluster, ExitStack() as running:
        authority = Authority()
        cluster.fronts = [
            running.enter_context(run_front(KafkaFront(port, authority.server_context()))) for port in cluster.ports
        ]
        for number, front in enumerate(cluster.fronts, 1):
            cluster.steer("broker_set_host_port", number, b"127.0.0.1", front.port)
        cluster.steer("set_apiversion", API_VERSIONS, 0, 2)
        cluster.front = cluster.fronts[0]
        cluster.config = {"brokers": [f"127.0.0.1:{cluster.front.port}"], "ca_cert": authority.pem}
        yield cluster
