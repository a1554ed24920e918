from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Login
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoAnswer, NotSent, Throttled
from registry.adapters.websocket import ADAPTER
from tests.support.certificates import Authority
from tests.support.contract import Contract
from tests.support.contract_calls import PATIENCE, Driver
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import free_port, wait_until
from tests.support.subjects import SECRET, Case, Subject
from tests.support.websocket_service import run_websocket_service

LOGIN = {
    "type": "login_message",
    "secret": SECRET,
    "config": {
        "message": {"do": "login", "token": "{secret}"},
        "reply_when": "has(result.ok)",
        "success_when": "result.ok",
    },
}


def do(what, endpoint=None, **fields):
    return Case({"message": {"do": what}} | (endpoint or {}), **fields)


@pytest.fixture(scope="module")
def service():
    with run_websocket_service() as running:
        yield running


@pytest.fixture(scope="module")
def subject(service):
    echo = Case({"message": {"do": "echo", "value": "{value}"}}, pick=lambda result: result["value"])
    return Subject(
        config={"base_url": service.url},
        credential={"type": "bearer", "secret": SECRET},
        received=lambda: len(service.messages),
        down={"base_url": f"ws://127.0.0.1:{free_port()}"},
        success=replace(echo, params={"value": "A1"}, expect="A1"),
        bad_parameter=do("echo", {"path": "/rooms/{room}"}, params={"room": ".."}),
        refusal=do("echo", {"path": "/status/403"}, expect="room closed"),
        slow=do("nothing"),
        dropped=do("drop"),
        oversized=do("large"),
        text=echo,
        numbers=echo,
        leaks=(do("leak"), do("echo", {"path": "/status/500"})),
    )


@pytest.fixture
def driver(subject):
    with closing(Driver(ADAPTER, subject)) as opened:
        yield opened


class TestContract(Contract):
    adapter = "websocket"


def test_parameters_stay_in_their_places(driver, service):
    message = {"do": "echo", "args": ["{room}", "room {room}", "{{room}}", {"filter": "{filter}", "page": "{page}"}]}
    endpoint = {"path": "/rooms/{room}", "query": {"in": "{room}", "page": "{page}", "v": 2}, "message": message}
    params = {"room": "a/b?c&d={filter}", "filter": {"min": Decimal("0.10")}}
    schema = {"type": "object", "properties": {"room": {}, "filter": {}, "page": {}}}

    reply = driver.reply(Case(endpoint, params, input_schema=schema))

    assert reply.value["args"] == [params["room"], f"room {params['room']}", "{room}", {"filter": params["filter"]}]
    room = "a%2Fb%3Fc%26d%3D%7Bfilter%7D"
    assert service.handshakes[-1].path == f"/rooms/{room}?in={room}&v=2"


def test_a_greeting_is_skipped_and_a_reply_in_pieces_is_joined(driver):
    assert driver.reply(do("echo", {"path": "/greet", "reply_when": "has(result.do)"})).value == {"do": "echo"}
    assert driver.reply(do("pieces")).value == "Zoë"
    assert driver.reply(do("pieces", {"reply": "text"})).value == '"Zoë"'
    assert driver.reply(do("pieces", {"reply": "binary"})).value["data"] == "Ilpvw6si"


def test_a_message_that_cannot_be_judged_or_hides_the_secret_is_an_error(driver):
    untestable = driver.error(do("echo", {"path": "/greet", "reply_when": "result.do == 'echo'"}))
    assert untestable.code == "unexpected_reply" and "'do' is missing" in untestable.message
    assert "holds the service's credential" in driver.error(do("leak", {"reply": "binary"})).message


def test_messages_that_never_end_do_not_outlast_the_deadline(driver):
    assert driver.error(do("chatter", {"reply_when": "has(result.do)"}), seconds=0.3).code == "timeout"


@pytest.mark.parametrize(
    ("status", "kind", "transient"), [(503, NotSent, True), (429, Throttled, True), (302, NotSent, False)]
)
def test_a_refused_handshake_has_sent_nothing(driver, status, kind, transient):
    before = driver.received()

    error = driver.error(do("echo", {"path": f"/status/{status}"}))

    assert (type(error), error.transient, error.status, driver.received()) == (kind, transient, status, before)


def test_a_server_that_is_no_websocket_has_been_sent_nothing(driver):
    with run_http_service() as other:
        other.on("GET", "*", Answer(body="a page"), Answer(status=101, headers={"content-length": None}), "close")
        case = do("echo", config={"base_url": other.url.replace("http", "ws")})

        assert [type(driver.error(case)) for _ in range(3)] == [NotSent] * 3


@pytest.mark.parametrize(("code", "transient"), [(1012, True), (4403, False)])
def test_a_close_after_the_message_is_no_answer(driver, code, transient):
    error = driver.error(Case({"message": {"do": "close", "code": code}}))

    assert (type(error), error.status, error.body, error.transient) == (NoAnswer, code, "not today", transient)


def test_a_login_message_must_be_accepted_before_the_call_is_sent(driver, service):
    case = do("echo", {"path": "/open/greet"})
    assert driver.outcome(case, LOGIN).value == {"do": "echo"}
    assert "Authorization" not in service.handshakes[-1].headers

    assert isinstance(driver.error(case, credential=LOGIN | {"secret": 'wr"ong'}), AuthenticationRefused)
    assert service.messages[-1] == {"do": "login", "token": 'wr"ong'}
    for message, kind in (({"do": "close", "code": 4401}, AuthenticationRefused), ({"do": "drop"}, NotSent)):
        login = LOGIN | {"config": LOGIN["config"] | {"message": message}}
        assert type(driver.error(case, credential=login)) is kind and service.messages[-1] == message


def test_tls_is_verified_and_a_subprotocol_is_asked_for(driver):
    authority = Authority()
    with run_websocket_service(authority.server_context()) as secure:
        config = {"base_url": secure.url, "subprotocol": "v2.json"}
        assert "not trusted" in driver.error(do("echo", config=config)).message and not secure.handshakes

        assert driver.reply(do("echo", config=config | {"ca_cert": authority.pem})).value == {"do": "echo"}
        assert secure.handshakes[0].headers["Sec-WebSocket-Protocol"] == "v2.json"


def test_a_probe_needs_its_path_but_not_the_bare_url_to_take_connections(driver, service, subject):
    adapter = driver.adapter({"base_url": f"{service.url}/status/404"})
    assert adapter.probe(None, Deadline.after(PATIENCE)) is None

    for path in ("/status/404", None):  # Without a login, the second is a 401.
        with pytest.raises(AdapterError):
            driver.adapter(subject.config).probe(None, Deadline.after(PATIENCE), path)


@pytest.fixture
def opened(driver, subject, service):
    adapter = driver.adapter(subject.config)
    endpoint = {"path": "/feed", "feed": True, "reply_when": "result != 0"}
    attempt = Attempt(endpoint, {}, Deadline.after(PATIENCE), True, driver.login(adapter, subject.credential))
    wait_until(lambda: not service.listeners)
    with closing(adapter.open_feed(attempt)) as listening:
        wait_until(lambda: service.listeners)
        yield listening


def test_a_feed_gives_all_that_came_before_it_says_that_it_was_cut(opened, service):
    assert opened.poll() is None
    service.push(1, 0, b"not json", 2)
    service.listeners[0].socket.shutdown(1)

    assert wait_until(opened.poll).value == 1
    with pytest.raises(AdapterError, match="not valid JSON"):
        wait_until(opened.poll)
    assert not opened.closed and wait_until(opened.poll).value == 2
    with pytest.raises(NoAnswer) as cut:
        wait_until(opened.poll)
    assert (cut.value.code, opened.closed) == ("feed_interrupted", True)


def test_a_feed_answers_pings_and_ends_when_its_own_go_unanswered(opened, service, monkeypatch):
    [listener] = service.listeners
    pong = listener.ping()
    wait_until(lambda: opened.poll() or pong.is_set())

    monkeypatch.setattr("registry.adapters.websocket.adapter.PING_SECONDS", 0)
    # While this is held, the server's thread can answer nothing.
    with listener.protocol_mutex, pytest.raises(NoAnswer, match="pings"):
        wait_until(opened.poll)


@pytest.mark.parametrize(
    ("problems", "words"),
    [
        (ADAPTER.check_service({"base_url": "http://127.0.0.1"}), "must start with ws://"),
        (ADAPTER.check_service({"base_url": "ws://[fe80::1]"}), "link-local"),
        (ADAPTER.check_service({"base_url": "ws://127.0.0.1?key=1"}), "must not contain ?"),
        (ADAPTER.check_service({"base_url": "ws://127.0.0.1", "proxy": "http://127.0.0.1:9"}), "wss://"),
        (ADAPTER.check_service({"base_url": "ws://127.0.0.1", "subprotocol": "a\r\nb"}), "must be one name"),
        (ADAPTER.check_endpoint({}, {}), "message: is required"),
        (ADAPTER.check_endpoint({"message": ["{sku}"]}, {}), "does not declare"),
        (ADAPTER.check_endpoint({"message": {}}, {"properties": {"sku": {}}}), "never uses the parameter 'sku'"),
        (ADAPTER.check_endpoint({"message": {"api_key": "abc"}}, {}), "looks like a secret"),
        (ADAPTER.check_endpoint({"feed": True, "reply_when": "reply.ok"}, {}), "uses 'reply'"),
        (ADAPTER.check_params({"message": ["{sku}"]}, {}), "sku: is required"),
        (ADAPTER.check_params({"message": {}}, {"extra": 1}), "extra: is not used"),
        (ADAPTER.check_login(Login(**LOGIN | {"config": LOGIN["config"] | {"message": {}}})), "must have {secret}"),
    ],
)
def test_a_mistake_is_named(problems, words):
    [problem] = problems

    assert words in str(problem)
