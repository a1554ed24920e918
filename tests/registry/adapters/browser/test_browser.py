"""In one file, so that one Chromium serves them all. Both sites are servers of our own on loopback."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from html import escape
from urllib.parse import parse_qs

import pytest
from websockets.sync.server import serve

from reach_base.deadline import Deadline
from reach_base.redaction.secrets import MASK
from registry.adapters.base import Attempt, Limits
from registry.adapters.browser import BrowserAdapter
from registry.adapters.browser.chromium import CHROMIUM, Chromium
from registry.adapters.errors import BusinessRefusal, NotSent, ServiceFault
from tests.support.certificates import Authority
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.gate_calls import caller, calling, example_of
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.programs import find_program, free_port, wait_until
from tests.support.subjects import AWKWARD_TEXTS, EXACT_NUMBERS, REPLY_CAP, SECRET, Case, Subject

LOGIN_FORM = """<form method=post action=/login><input id=user name=user>
    <input id=password name=password type=password><button id=log-in>Log in</button></form>"""
LOGIN = {
    "login_steps": [
        {"open": "/login"},
        {"fill": "#user", "param": "username"},
        {"fill": "#password", "param": "password"},
        {"click": "#log-in"},
        {"wait": "#log-out"},
    ],
    "login_refused_when": ".error",
    "logged_out_when": "#password",
}
READ_OUT = {"extract": "#out", "as": "out"}


def page(html, status=200, **headers):
    body = f"<!doctype html><link rel=icon href=data:,><body>{html}"
    return Answer(status=status, body=body, headers={"Content-Type": "text/html; charset=utf-8", **headers})


def form(action, fields=""):
    return page(f"<form method=post action={action}>{fields}<button id=send>Send</button></form>")


def redirect(location, status=302, **headers):
    return Answer(status=status, headers={"Location": location, **headers})


def fields_of(request):
    return {name: values[0] for name, values in parse_qs(request.body.decode(), keep_blank_values=True).items()}


def posts(site, path="*"):
    return [each for each in site.requests if each.method == "POST" and path in ("*", each.path)]


def sending(path, *steps, params=None, **endpoint):
    """Opens the path, takes the steps, clicks Send and reads the answer."""
    steps = [{"open": path}, *steps, {"click": "#send"}, READ_OUT]
    return Case({"steps": steps, **endpoint}, params or {}, pick=lambda result: result["out"])


def looking(path, **fields):
    return Case({"steps": [{"open": path}, READ_OUT]}, **fields)


def echoed(site, visits, values):
    """Each is typed into a field of its own, posted, and read from the next page."""

    def echo(request):
        texts = (escape(text).replace("\r", "&#13;") for text in fields_of(request).values())
        return page("<ul>" + "".join(f'<li title="{text}">' for text in texts))

    params = {f"v{number}": value for number, value in enumerate(values)}
    site.on("GET", "/", form("/echo", "".join(f"<textarea name={name}></textarea>" for name in params)))
    site.on("POST", "/echo", echo)
    case = sending("/", *({"fill": f"[name={name}]", "param": name} for name in params), params=params)
    case.endpoint["steps"][-1] = {"extract": "ul", "as": "out", "each": "li", "attribute": "title"}
    return case.pick(visits.reply(case).value)


class Portal:
    """A site with a login form, and orders that only its sessions may see."""

    def __init__(self, site):
        self.sessions = []
        site.on("GET", "/login", page(LOGIN_FORM))
        site.on("POST", "/login", self._log_in)
        site.on("GET", "/", page("<a id=log-out href=/out>Log out</a>"))
        site.on("GET", "/orders/*", self._order)
        site.on("POST", "/refunds", page("<p id=receipt>R-17</p>"))

    def _log_in(self, request):
        if fields_of(request) != {"user": "robot", "password": SECRET}:
            return page(f"<p class=error>{escape(fields_of(request)['password'])} is wrong</p>{LOGIN_FORM}")
        self.sessions.append(f"session-number-{len(self.sessions)}-{free_port()}")
        # Two lines, of which the first matters.
        return redirect("/", **{"Set-Cookie": f"id={self.sessions[-1]}; HttpOnly\r\nSet-Cookie: zone=Europe/Berlin"})

    def _order(self, request):
        if not any(session in request.headers.get("Cookie", "") for session in self.sessions):
            return redirect("/login")
        refund = "<form method=post action=/refunds><input id=amount name=amount><button id=refund>Go</button></form>"
        return page(f"<p id=out>shipped</p>{refund}")


@pytest.fixture(scope="module", autouse=True)
def chromium():
    with pytest.MonkeyPatch.context() as patch:
        find_program("chromium")
        patch.setenv("REACH_CHROMIUM_SANDBOX", "false")
        yield
        CHROMIUM.stop().result(30)


@pytest.fixture
def site():
    with run_http_service() as running:
        yield running


@pytest.fixture
def elsewhere():
    with run_http_service() as running:
        yield running


@pytest.fixture
def visits(site):
    with closing(Driver(BrowserAdapter, Subject({"base_url": site.url}, None))) as driver:
        yield driver


class KeepingLogins(Driver):
    """Logs in once for each account, as the gateway does."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._logins = {}

    def login(self, adapter, credential):
        if (key := (adapter, credential["secret"])) not in self._logins:
            self._logins[key] = super().login(adapter, credential)
        return self._logins[key]


class TestContract(Contract):
    adapter = "browser"

    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls, subject):
        with closing(KeepingLogins(BrowserAdapter, subject)) as driver:
            yield driver

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        with run_http_service() as site:
            Portal(site)
            site.on("GET", "/form/*", lambda it: form(it.path[5:]))
            site.on("POST", "/closed", page("<p class=error>period closed</p>"))
            site.on("POST", "/slow", HANG)
            site.on("POST", "/dropped", RESET)
            site.on("GET", "/large", page("x" * REPLY_CAP))
            site.on("GET", "/leak/*", lambda it: page(f"<p id=out>{SECRET} {it.headers['Cookie']}", int(it.path[-3:])))
            yield Subject(
                config={"base_url": site.url, **LOGIN},
                credential={"type": "password", "config": {"username": "robot"}, "secret": SECRET},
                received=lambda: len(posts(site)) - len(posts(site, "/login")),
                down={"base_url": f"http://127.0.0.1:{free_port()}", **LOGIN},
                success=looking("/orders/{id}", params={"id": "A1"}, expect={"out": "shipped"}),
                bad_parameter=looking("/orders/{id}", params={"id": ".."}),
                refusal=replace(sending("/form/closed", refused_when=".error"), expect="period closed"),
                slow=sending("/form/slow"),
                dropped=sending("/form/dropped"),
                oversized=looking("/large"),
                leaks=(looking("/leak/200"), looking("/leak/500")),
            )

    # A visit is costly, so these two put all their values into one form.
    def test_awkward_text(self, site, visits):
        assert echoed(site, visits, AWKWARD_TEXTS) == AWKWARD_TEXTS

    def test_exact_values(self, site, visits):
        assert echoed(site, visits, EXACT_NUMBERS) == list(map(str, EXACT_NUMBERS))


def test_the_manuals_example_logs_in_once_and_again_when_the_session_has_ended(site, store, monkeypatch):
    portal = Portal(site)
    monkeypatch.setenv("PORTAL_PASSWORD", SECRET)
    with calling(example_of("browser", {"https://portal.example": site.url})) as call:
        refunds = [call("refund_order", order_id="A1", amount=amount) for amount in (5, 6)]
        assert len(posts(site, "/login")) == 1
        portal.sessions.clear()
        refunds.append(call("refund_order", order_id="A1", amount=7))

    assert [each["result"] for each in refunds] == [{"receipt": "R-17"}] * 3
    assert [fields_of(each)["amount"] for each in posts(site, "/refunds")] == ["5", "6", "7"]
    assert len(posts(site, "/login")) == 2


def test_calls_that_share_a_login_do_not_act_on_each_others_open_record(site, store, monkeypatch):
    """The site keeps the open order in its session, and its form names none."""

    def open_order(request):
        opened.append(request.path.rpartition("/")[2])
        if len(opened) == 1:
            second_opened.wait(2)
        else:
            second_opened.set()
        return portal._order(request)

    monkeypatch.setenv("PORTAL_PASSWORD", SECRET)
    portal, opened, second_opened = Portal(site), [], threading.Event()
    site.on("GET", "/orders/*", open_order)
    site.on("POST", "/refunds", lambda _: page(f"<p id=receipt>{opened[-1]}</p>"))

    with calling(example_of("browser", {"https://portal.example": site.url})), ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(call, "refund_order", order_id=order, amount=1)
            for order, call in [("A1", caller("support", "ann")), ("B2", caller("support", "bob"))]
        ]

        assert [each.result()["result"]["receipt"] for each in calls] == ["A1", "B2"]


def test_every_kind_of_step(site, visits):
    fields = """<input name=note><input name=left value=alone><input type=checkbox name=urgent>
        <select name=zone><option value=n>North<option value=s>South</select>"""
    site.on("GET", "/start", page("<iframe src=/form></iframe>"))
    site.on("GET", "/form", page(f"<form method=post action=/lines target=_top onsubmit='return confirm()'>{fields}"
                                 "<button>Send</button></form>"))  # fmt: skip
    rows = "<tr><td class=sku>007<td class=qty>1.10<tr><td class=sku><a href=/b>B</a>"
    site.on("POST", "/lines", page(f"<table>{rows}</table><ul></ul>"))
    framed = [
        {"fill": "[name=left]", "param": "absent"},
        {"select": "select", "param": "zone"},
        {"check": "[name=urgent]", "value": True},
        {"fill": "[name=note]", "param": "note"},
        {"press": "[name=note]", "key": "Enter", "confirm": True},
    ]
    steps = [
        {"open": "/start"},
        *(step | {"frame": "iframe"} for step in framed),
        {"wait": "table"},
        {"extract": "table", "as": "lines", "each": "tr", "fields": {"sku": ".sku", "qty": ".qty"}},
        {"extract": "ul", "as": "none", "each": "li"},
        {"extract": "a", "as": "link", "attribute": "href"},
    ]
    schema = {"type": "object", "properties": {name: {} for name in ("absent", "zone", "note")}}

    result = visits.reply(Case({"steps": steps}, {"zone": "South", "note": "a >> b"}, input_schema=schema)).value

    assert result == {"lines": [{"sku": "007", "qty": "1.10"}, {"sku": "B", "qty": None}], "none": [], "link": "/b"}
    assert list(map(fields_of, posts(site))) == [{"note": "a >> b", "left": "alone", "urgent": "on", "zone": "s"}]


def test_a_parameter_stays_in_its_part_of_the_address(site, visits):
    site.on("GET", "*", page("<p id=out></p><script>out.innerText = decodeURIComponent(location.hash)</script>"))
    text = "".join(AWKWARD_TEXTS[:-2])

    result = visits.reply(looking("/bins/{a}/x?q={b}&fixed=1#/c/{a}", params={"a": "../4/ü?#", "b": text})).value

    assert (site.requests[0].path, result) == ("/bins/..%2F4%2F%C3%BC%3F%23/x", {"out": "#/c/../4/ü?#"})
    assert site.requests[0].query == {"q": [text], "fixed": ["1"]}


@pytest.mark.parametrize(
    ("step", "value", "words"),
    [("fill", "12345", "cut or change"), ("fill", "1\n", "line break"), ("select", "West", "not an option")],
)
def test_a_value_that_the_page_would_not_take_whole_is_refused_unsent(site, visits, step, value, words):
    site.on("GET", "/", form("/x", "<input id=fill maxlength=4><select id=select><option>North</select>"))

    error = visits.error(sending("/", {step: f"#{step}", "param": "value"}, params={"value": value}))

    assert isinstance(error, BusinessRefusal) and words in error.message
    assert posts(site) == []


def test_a_write_that_stops_before_its_click_is_known_to_have_done_nothing(site, visits):
    site.on("GET", "/", form("/x", "<button id=send>Twin</button>"))

    error = visits.error(sending("/"))

    assert isinstance(error, NotSent) and error.message == "Step 2 (click #send) matches more than one element."


@pytest.mark.parametrize(
    ("answer", "acted", "body"),
    [
        (page("<style>p {}</style><p>period <b>closed</b></p>", 422), False, "period closed"),
        (redirect("/gone"), True, "Gone"),
        (redirect("/x", 307), True, None),
        (page("<p>Slow</p>", 408), True, "Slow"),
    ],
    ids=["refused", "taken, and the next page is missing", "told to repeat", "408"],
)
def test_a_submission_is_sent_once_and_its_answer_decides(site, visits, answer, acted, body):
    site.on("GET", "/", form("/x"))
    site.on("GET", "/gone", page("Gone", 404))
    site.on("POST", "/x", answer)

    error = visits.error(sending("/"))

    assert (error.may_have_acted, error.body, len(posts(site))) == (acted, body, 1)


@pytest.mark.parametrize("next_page", [form("/second"), page("<a id=send href=/second>Next</a>")])
def test_a_refusal_after_an_earlier_submission_is_not_a_clean_one(site, visits, next_page):
    site.on("GET", "/", form("/first"))
    site.on("POST", "/first", next_page)
    site.on("*", "/second", page("<p class=error>No</p>"))

    error = visits.error(sending("/", {"click": "#send"}, refused_when=".error"))

    assert (error.may_have_acted, error.body) == (True, "No")


def test_a_write_is_not_repeated_for_a_new_login_once_it_has_followed_a_link(site, visits):
    site.on("GET", "/", page("<a id=send href=/approve>Approve</a>"))
    site.on("GET", "/approve", form("/note"))
    site.on("POST", "/note", page("Who?", 401))

    assert visits.error(sending("/", {"click": "#send"})).may_have_acted


@pytest.mark.parametrize(
    "script",
    [
        "fetch('/pay').then(() => fetch('/quote', {method: 'POST'}))",
        "setTimeout(() => fetch('/hangs', {method: 'POST'}), 300); fetch('/late').then(() => no.hidden = false)",
    ],
    ids=["of a request that only reads", "while the submission is out"],
)
def test_a_refusal_that_is_not_the_submissions_is_not_a_clean_one(site, visits, script):
    site.on("GET", "/", page(f'<p id=no hidden>No</p><button id=send onclick="{script}">Go</button>'))
    site.on("GET", "/pay", page("Paid"))
    site.on("POST", "/quote", page("No", 422))
    site.on("POST", "/hangs", HANG)
    site.on("GET", "/late", lambda _: wait_until(lambda: posts(site)) and page("Late"))

    # The second goes on waiting if its submission is seen before the click has ended.
    error = visits.error(sending("/", reading_paths=["/quote"], refused_when="#no"), seconds=10)

    assert error.may_have_acted and posts(site)


def test_a_write_does_not_succeed_while_what_its_script_posted_fails(site, visits):
    site.on("GET", "/", page("""<p id=out>Saved</p><button id=send onclick="fetch('/x', {method: 'PUT'})">Go"""))
    site.on("PUT", "/x", Answer(status=500, delay=0.2))

    error = visits.error(sending("/"))

    assert (type(error), error.status) == (ServiceFault, 500)


def test_a_read_cannot_submit(site, visits):
    site.on("GET", "/", form("/orders/7/cancel"))

    error = visits.error(replace(sending("/", reading_paths=["/orders/*"]), action="read"))

    assert (error.code, error.transient, posts(site)) == ("read_only_violation", False, [])
    assert "POST to /orders/7/cancel" in error.message


def test_a_read_is_retried_only_until_it_has_sent_its_form(site, store):
    site.on("GET", "/", page("Busy", 503), form("/search"))
    site.on("POST", "/search", page("Busy", 503))
    route = {"service": "portal", **sending("/", reading_paths=["/search"]).endpoint}
    manifest = {
        "services": [{"name": "portal", "adapter": "browser", "config": {"base_url": site.url}}],
        "capabilities": [{"name": "find", "action": "read", "timeout_ms": 30_000, "endpoint_config": route}],
    }

    with calling(manifest) as call:
        error = call("find")["error"]

    assert [each.method for each in site.requests] == ["GET", "GET", "POST"]
    assert (error["upstream"]["status"], error["retryable"]) == (503, False)


def test_a_page_reaches_no_other_origin(site, elsewhere, visits):
    with socket.socket(type=socket.SOCK_DGRAM) as stun, run_http_service(Authority().server_context()) as secure:
        stun.bind(("127.0.0.1", 0))
        other = elsewhere.url
        site.on("GET", "/bounce", redirect(f"{other}/bounced"))
        site.on("GET", "/worker.js", Answer(body=f"fetch('{other}/worker').catch(() => 0).then(() => postMessage(1))"))
        tries = f"""<img src={other}/img><img src=/bounce><script src={other}/script></script>
            <link rel=stylesheet href={other}/css><link rel=preconnect href={other}><link rel=prefetch href={other}/p>
            <iframe src={other}/frame></iframe><a id=file href={other}/file download target=_blank></a><script>
            const ended = (thing, event) => new Promise((resolve) => thing.addEventListener(event, resolve));
            const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:127.0.0.1:{stun.getsockname()[1]}"}}]}});
            peer.createDataChannel("x"); peer.setLocalDescription();
            open("{other}/popup"); file.click(); navigator.sendBeacon("{other}/beacon", "x");
            Promise.allSettled([
                fetch("{other}/fetch", {{method: "POST", mode: "no-cors"}}), fetch("/bounce"), fetch("{secure.url}"),
                ended(new WebSocket("{other.replace("http", "ws")}/socket"), "close"),
                ended(new Worker("/worker.js"), "message"), ended(peer, "icecandidate"), ended(window, "load"),
            ]).then(() => document.body.insertAdjacentHTML("beforeend", "<p id=out>Tried</p>"));
            </script>"""
        site.on("GET", "/", page(tries))

        assert visits.reply(looking("/")).value == {"out": "Tried"}

        assert (elsewhere.requests, elsewhere.open_connections, secure.open_connections) == ([], set(), set())
        with pytest.raises(BlockingIOError):
            stun.recv(1, socket.MSG_DONTWAIT)


def test_a_redirect_is_followed_only_to_a_listed_origin(site, elsewhere, visits):
    site.on("GET", "/", redirect(f"{elsewhere.url}/there"))
    elsewhere.on("GET", "/there", page("<p id=out>There</p>"))

    error = visits.error(looking("/"))

    assert (error.code, error.transient, elsewhere.requests) == ("redirect_not_followed", False, [])
    assert elsewhere.url in error.message
    listed = {"base_url": site.url, "origins": [elsewhere.url]}
    assert visits.reply(looking("/", config=listed)).value == {"out": "There"}


def test_a_download_is_not_saved(site, visits):
    site.on("GET", "/", Answer(body="x", headers={"Content-Disposition": "attachment; filename=x.bin"}))

    assert "download, which is never saved" in visits.error(looking("/")).message


def test_a_websocket_of_the_service_works_and_counts_as_a_submission(site, visits):
    heard = []

    def greet(connection):
        heard.append(connection.recv())
        connection.send("Hello")

    with serve(greet, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.socket.getsockname()[1]}"
        script = f"""const socket = new WebSocket("ws://{place}/live"); socket.onopen = () => socket.send("Hi");
            socket.onmessage = (event) => out.innerText = event.data"""
        site.on("GET", "/", page(f"<p id=out></p><script>{script}</script>"))
        case = looking("/", config={"base_url": site.url, "origins": [f"http://{place}"]})

        assert (visits.error(case).code, heard) == ("read_only_violation", [])
        assert (visits.reply(replace(case, action="write")).value, heard) == ({"out": "Hello"}, ["Hi"])


def test_https_needs_a_trusted_certificate_and_basic_is_answered(visits):
    def guarded(request):
        challenge = page("Who?", 401, **{"WWW-Authenticate": 'Basic realm="x"'})
        return page("<p id=out>In</p>") if request.headers["Authorization"] == "Basic cm9ib3Q6cHc=" else challenge

    authority, basic = Authority(), {"type": "basic", "config": {"username": "robot"}, "secret": "pw"}
    with run_http_service(authority.server_context()) as site:
        site.on("GET", "/", guarded)
        trusting = looking("/", config={"base_url": site.url, "ca_cert": authority.pem})

        assert "not trusted" in visits.error(looking("/", config={"base_url": site.url}), credential=basic).message
        assert site.requests == []
        assert visits.outcome(trusting, basic).value == {"out": "In"}
        assert visits.error(trusting, credential=basic | {"secret": "no"}).code == "service_auth_failed"


def test_visits_share_no_cookies_and_a_new_session_cookie_is_masked(site, visits):
    cookies = {"Set-Cookie": "sid=0123456789abcdef\r\nSet-Cookie: zone=Europe/Berlin"}
    site.on("GET", "/", page("<p id=out>0123456789abcdef Europe/Berlin</p>", **cookies))

    assert [visits.reply(looking("/")).value for _ in range(2)] == [{"out": f"{MASK} Europe/Berlin"}] * 2
    assert [each.headers["Cookie"] for each in site.requests] == [None, None]


def test_a_new_session_cookie_is_masked_in_an_error_too(site, visits):
    site.on("GET", "/", page("Cookie: 0123456789abcdef", 500, **{"Set-Cookie": "id=0123456789abcdef; httponly"}))

    assert visits.error(looking("/")).body == f"Cookie: {MASK}"


def test_chromium_is_started_again_after_a_crash(site, visits):
    async def crash(context):
        session = await context.browser.new_browser_cdp_session()
        processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
        os.kill(next(each["id"] for each in processes if each["type"] == "browser"), signal.SIGKILL)
        # As it is for a moment after every crash.
        context.browser.is_connected = lambda: True

    site.on("GET", "/", page("<p id=out>Back</p>"))
    CHROMIUM.submit(crash).result(30)

    assert visits.reply(looking("/")).value == {"out": "Back"}


@pytest.mark.parametrize(
    ("variable", "words"),
    [("PATH", "is not on PATH"), ("REACH_CHROMIUM", "does not name"), ("REACH_CHROMIUM_SANDBOX", "no sandbox as root")],
)
def test_a_chromium_that_is_missing_or_would_have_no_sandbox_is_named(site, monkeypatch, tmp_path, variable, words):
    monkeypatch.setattr("registry.adapters.browser.adapter.CHROMIUM", Chromium())
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setenv(variable, str(tmp_path))
    attempt = Attempt(looking("/").endpoint, {}, Deadline.after(20), read_only=True)

    with pytest.raises(NotSent, match=words):
        BrowserAdapter({"base_url": site.url}, Limits()).execute(attempt)
