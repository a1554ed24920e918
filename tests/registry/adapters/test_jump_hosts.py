import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reach_base import exact_json, exact_yaml
from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from registry.adapters import adapter_class, jump_hosts
from registry.adapters.base import Attempt, Limits, Login
from registry.adapters.errors import NoAnswer, NotSent, RolledBack
from registry.importers.imports import preview
from registry.models import Credential
from registry.roles import Author
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from tests.reach_site.console.visitor import Visitor
from tests.registry.adapters.sql.support import ENDLESS
from tests.support import cast
from tests.support.certificates import Authority
from tests.support.contract_calls import everything_stored
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.installation import CHECKOUT
from tests.support.programs import free_port, listening, wait_until
from tests.support.sshd import key_pair, run_sshd

POST = {"method": "POST", "path": "/refunds"}


@pytest.fixture(scope="module")
def sshd():
    with run_sshd() as server:
        yield server


@pytest.fixture
def service():
    with run_http_service() as running:
        yield running


@pytest.fixture
def behind(sshd):
    """Makes an adapter whose service is behind the jump host."""
    made = []

    def make(kind="http", secret=None, **config):
        config = sshd.jump_settings() | config
        assert not list(adapter_class(kind).check_service(config))
        made.append(adapter_class(kind)(config, Limits()))
        made[-1].jump.login = lambda _: Login("jump_host", {"username": sshd.username}, secret or sshd.private_key)
        return made[-1]

    yield make
    for adapter in made:
        adapter.close()


@pytest.fixture
def ledger(sshd, service, store, monkeypatch):
    """The manual's example, applied. Gives its manifest."""
    (text,) = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/jump-hosts.md").read_text(), re.DOTALL)
    (manifest,) = exact_yaml.load_all(text.replace("username: tunnel", f"username: {sshd.username}").encode())
    assert manifest["services"][0]["config"].keys() == {"base_url", *sshd.jump_settings()}
    manifest["services"][0]["config"] = {"base_url": service.url, **sshd.jump_settings()}
    monkeypatch.setenv("JUMP_KEY", sshd.private_key)
    monkeypatch.setenv("LEDGER_KEY", "ledger-token-1234")
    cast.configure(**manifest, agents=[{"name": "support"}], grants=[cast.grant(resource="*/*")])
    yield manifest
    current_snapshot().services["ledger"].adapter.close()


def list_accounts():
    key, snapshot = cast.agent_key("support"), current_snapshot()
    return gate.submit(snapshot, authenticate(snapshot, key), CallRequest("list_accounts")).envelope


def send(adapter, endpoint=POST, params=None, seconds=20, login=None, read_only=False):
    return adapter.execute(Attempt(endpoint, params or {}, Deadline.after(seconds), read_only, login)).value


def test_a_call_goes_through_with_the_services_own_login_and_the_key_shows_nowhere(ledger, sshd, service):
    before, envelope = sshd.logins(), list_accounts()
    assert (envelope["result"], sshd.logins()) == ({"ok": True}, before + 1)
    assert service.requests[0].headers["Authorization"] == "Bearer ledger-token-1234"
    assert sshd.private_key.splitlines()[2] not in everything_stored() + exact_json.dumps_text(envelope)
    assert adapter_class("http").base_url(ledger["services"][0]["config"]) is None


def test_without_its_credential_nothing_is_sent_by_an_open_tunnel_or_directly(ledger, service):
    assert list_accounts()["status"] == "success"
    cast.configure(delete=[Credential.objects.get(name="ledger-jump")])
    assert "no credential of type jump_host" in list_accounts()["error"]["message"]
    assert len(service.requests) == 1


def test_a_description_at_its_address_is_fetched_through_it_or_not_at_all(ledger, sshd, service):
    paths = {"/totals": {"get": {"operationId": "totals"}}}
    service.on("GET", "/openapi.json", Answer(json={"openapi": "3.1.0", "paths": paths}))
    before, url = sshd.logins(), f"{service.url}/openapi.json"
    assert (len(preview(cast.HOST, url, "ledger").importable), sshd.logins()) == (1, before + 1)
    cast.configure(delete=[Credential.objects.get(name="ledger-jump")])
    with pytest.raises(InvalidInput, match="no credential of type jump_host"):
        preview(cast.HOST, url, "ledger")
    assert len(service.requests) == 1


def test_an_owner_cannot_open_it_by_having_a_direct_service_of_the_same_address(ledger, service):
    own = [cast.http_service("direct", service.url), *ledger["services"]]
    owner = Author.of(cast.person("olga", "owner"))
    cast.configure(teams=[{"name": "books", "members": ["olga"]}], services=[each | {"team": "books"} for each in own])
    with pytest.raises(InvalidInput, match="only an admin"):
        preview(owner, f"{service.url}/openapi.json", "ledger")
    assert service.requests == []


def test_another_host_key_needs_each_secret_again(ledger, sshd, service, monkeypatch):
    before = sshd.logins()
    ledger["services"][0]["config"]["jump_host_key"] = sshd.second_host_key
    cast.configure(services=ledger["services"])
    assert list_accounts()["error"]["code"] == "no_credential"
    monkeypatch.setenv("LEDGER_KEY", "ledger-token-5678")
    cast.configure(credentials=ledger["credentials"][1:])
    assert "ledger-jump was entered" in list_accounts()["error"]["message"]
    assert (service.requests, sshd.logins()) == ([], before)
    cast.configure(**ledger)
    assert list_accounts()["status"] == "success"


def test_settings_and_credentials_that_cannot_work_are_refused(ledger, sshd, service):
    def config(**changes):
        return {"services": [cast.http_service("other", "", config={"base_url": service.url} | changes)]}

    jump, settings = ledger["credentials"][0], sshd.jump_settings()
    sqlite = {"name": "file", "adapter": "sql", "config": {"url": "sqlite:////srv/a.db", **settings}}
    for cause, manifest in [
        ("public key", config(jump_host="ssh://bastion")),
        ("no effect", config(jump_host_key=sshd.host_key)),
        ("must look like", config(**settings | {"jump_host": "bastion:22"})),
        ("user name or password", config(**settings | {"jump_host": "ssh://me:secret@bastion"})),
        ("only with PostgreSQL", {"services": [sqlite]}),
        ("already has", {"credentials": [jump | {"name": "second"}]}),
        ("must be empty", {"credentials": [jump | {"mapped_to": ["support"]}]}),
        ("private key", {"credentials": [jump | {"secret_env": "LEDGER_KEY"}]}),
        ("has a jump_host", config() | {"credentials": [jump | {"name": "stray", "service": "other"}]}),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            cast.configure(**manifest)
    assert "link-local" in str(*jump_hosts.service_problems(settings | {"jump_host": "ssh://169.254.0.7"}))


def test_the_guided_form_asks_for_both_logins(ledger, sshd):
    cast.configure(delete=list(Credential.objects.all()))
    admin, page = Visitor("ann", "admin"), "/admin/register/services/ledger/credential/"
    pasted = sshd.private_key.replace("\n", "\r\n")
    assert admin.submit(page, secret=pasted, **{"config.username": sshd.username}).redirect_chain == [(page, 302)]
    admin.submit(f"{page}?type=bearer", secret="ledger-token-1234")
    assert dict(Credential.objects.values_list("name", "type")) == {"ledger-jump": "jump_host", "ledger-key": "bearer"}
    assert list_accounts()["status"] == "success"


def test_tls_and_large_values_pass_and_callers_share_a_session(behind, sshd):
    authority, before, text = Authority(), sshd.logins(), "Zoë " * 200_000
    with run_http_service(authority.server_context("localhost")) as secure, ThreadPoolExecutor(12) as threads:
        secure.on("POST", "/refunds", lambda request: Answer(json=request.json()))
        adapter = behind(base_url=f"https://localhost:{secure.port}", ca_cert=authority.pem)
        sent = [{"n": number, "text": "" if number else text} for number in range(24)]
        assert (list(threads.map(lambda each: send(adapter, params=each), sent)), sshd.logins()) == (sent, before + 1)
        with pytest.raises(NotSent, match="not trusted"):
            send(behind(base_url=secure.url, ca_cert=authority.pem))


def test_a_token_is_fetched_through_it_too(behind, service, sshd):
    service.on("POST", "/token", Answer(json={"access_token": "t-1"}))
    login, before = Login("oauth2", {"token_url": f"{service.url}/token", "client_id": "c"}, "secret"), sshd.logins()
    assert behind(base_url=service.url).fetch_token(login, Deadline.after(20)).value == "t-1"
    assert sshd.logins() == before + 1


def test_whatever_stops_the_tunnel_opening_sent_nothing(behind, service, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for cause, transient, changes in [
            ("not the registered one", False, {"jump_host_key": key_pair()[1]}),
            ("did not accept its credential", False, {"secret": key_pair()[0]}),
            ("Could not connect to the SSH server", True, {"jump_host": f"ssh://127.0.0.1:{free_port()}"}),
            ("jump host could not connect", True, {"base_url": f"http://127.0.0.1:{free_port()}"}),
            ("in time", True, {"jump_host": f"ssh://127.0.0.1:{silent.getsockname()[1]}"}),
        ]:
            with pytest.raises(NotSent, match=cause) as raised:
                send(behind(**{"base_url": service.url} | changes), seconds=0.2 if cause == "in time" else 20)
            assert raised.value.transient is transient
    adapter = behind(base_url=service.url)
    monkeypatch.setattr("reach_base.addresses.host_problem", lambda host: "is forbidden")
    with pytest.raises(NotSent, match="is forbidden"):
        adapter.jump.connect("127.0.0.1", service.port, Deadline.after(20))
    assert service.requests == []


def test_without_paramiko_the_install_command_is_given(behind, service, sshd, monkeypatch):
    config = {"base_url": service.url, **sshd.jump_settings()}
    monkeypatch.setattr(jump_hosts, "find_spec", lambda name: None)
    assert ".[ssh]" in str(*adapter_class("http").check_service(config))
    with pytest.raises(NotSent, match=r"\.\[ssh\]"):
        send(adapter_class("http")(config, Limits()))
    assert service.requests == []


def test_a_write_that_went_through_unanswered_was_sent_once_and_the_next_call_works(behind, service):
    adapter = behind(base_url=service.url)

    def cut_the_session(_request):
        adapter.jump._tunnels._session.transport.sock.shutdown(socket.SHUT_RDWR)
        return HANG

    service.on("POST", "/refunds", RESET, cut_the_session, Answer(json=1), HANG)
    for _ in range(2):
        with pytest.raises(NoAnswer):
            send(adapter)
    assert (send(adapter), len(service.requests)) == (1, 3)
    with pytest.raises(NoAnswer, match="in time"):
        send(adapter, seconds=1)


def test_a_running_call_outlives_its_session_and_then_nothing_is_left(behind, service):
    adapter = behind(base_url=service.url)
    service.on("POST", "/refunds", lambda _request: adapter.close() or Answer(json=1, delay=0.1))
    assert send(adapter) == 1
    wait_until(lambda: not adapter.jump._tunnels._session.transport.is_active() and not service.open_connections)


def test_postgres_is_reached_and_an_endless_read_is_cancelled(behind, postgres, sshd):
    adapter, before = (
        behind("sql", url=f"postgresql://{postgres.user}@localhost:{postgres.port}/postgres"),
        sshd.logins(),
    )
    options = {"login": Login("basic", {}, postgres.password), "read_only": True}
    assert len(send(adapter, {"statement": ENDLESS + "SELECT i FROM n"}, **options)) == 1000
    assert (send(adapter, {"statement": "SELECT 1 AS n"}, **options), sshd.logins()) == ([{"n": 1}], before + 1)
    with pytest.raises(RolledBack, match="in time"):
        send(adapter, {"statement": "SELECT pg_sleep(30)"}, seconds=0.5, **options)
    with pytest.raises(NotSent, match="jump host could not connect"):
        send(behind("sql", url=f"postgresql://app@127.0.0.1:{free_port()}/postgres"), {"statement": "SELECT 1"})


def test_a_forwarded_port_serves_only_this_process_and_closes_after_use(behind, service):
    request = b"GET /a HTTP/1.1\r\n\r\n"
    port = behind(base_url=service.url).jump.forward("127.0.0.1", service.port, Deadline.after(30))
    other = f"import socket; print(socket.create_connection(('127.0.0.1', {port}), 20).recv(9))"
    assert subprocess.run([sys.executable, "-c", other], capture_output=True, text=True).stdout == "b''\n"
    with socket.create_connection(("127.0.0.1", port), 20) as own:
        own.sendall(request)
        assert own.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: not [each for each in threading.enumerate() if each.name == f"ssh-forward-{port}"])
    assert not listening(port)
