"""The sample proxy in front of a real server. REACH_TEST_LONGEST_CALL=600 waits out the longest call for real."""

import json
import os
import re
import threading
from types import SimpleNamespace

import httpx
import pytest
from django.conf import settings

from reach_site.accounts.guesses import GUESSES_AN_ADDRESS
from registry.manifests.kinds.resilience import MAX_TIMEOUT_MS
from routing.api.http import MAX_WAIT_SECONDS
from routing.search.queries import MAX_QUERY_LENGTH
from tests.deploy.nginx import SAMPLE, Proxy
from tests.support.browser import PASSWORD
from tests.support.cast import ORDER, REFUND, query_order, refund_order, shop_manifest
from tests.support.http_service import CLOSE, RESET, Answer, run_http_service
from tests.support.installation import Installation, new_store
from tests.support.mcp import HANDSHAKE, Mcp
from tests.support.programs import free_port, wait_until
from tests.support.sockets import open_socket

LONGEST_CALL = int(os.environ.get("REACH_TEST_LONGEST_CALL", 1))
LOGIN, IMPORT = "/admin/login/", "/admin/import/"


def form_token(client, path):
    return {"csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', client.get(path).text)[1]}


def submit(client, path, files=None, **fields):
    origin = {"Origin": str(client.base_url)}
    return client.post(path, data=fields | form_token(client, path), files=files, headers=origin)


def call(client, capability, params, **options):
    return client.post("/v1/call", json={"capability": capability, "params": params}, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, proxy = tmp_path_factory.mktemp("proxied"), Proxy()
    with run_http_service() as shop, new_store(folder / "home") as store, Installation(store, folder) as gateway:
        gateway.variables |= {"REACH_PUBLIC_URL": proxy.url, "REACH_TRUSTED_PROXIES": "127.0.0.1"}
        tools = [query_order(timeout_ms=MAX_TIMEOUT_MS), refund_order(requires_approval=True)]
        gateway.apply(shop_manifest(shop.url) | {"capabilities": tools})
        link = re.search(r"https://\S+", gateway.run("user", "ann", "--role", "admin").stdout)[0]
        key = gateway.key("support")
        gateway.start()
        with proxy.running(gateway.port), proxy.client() as browser, proxy.client(key) as agent:
            assert submit(browser, link, new_password1=PASSWORD, new_password2=PASSWORD).status_code == 302
            browser.cookies.clear()
            login = submit(browser, LOGIN, username="ann", password=PASSWORD)
            yield SimpleNamespace(**locals())
        assert "Traceback" not in gateway.logs()


def test_the_deployment_check_is_clean_only_behind_a_trusted_proxy(site):
    check = ("check", "--deploy", "--fail-level", "WARNING")

    assert "no issues (2 silenced)" in site.gateway.run(*check).stdout
    assert "SECURE_SSL_REDIRECT" in site.gateway.refuses(*check, REACH_TRUSTED_PROXIES="")


def test_the_console_has_secure_cookies_and_takes_only_its_own_forms(site):
    cookies = site.login.headers.get_list("Set-Cookie")
    assert any(cookie.startswith("__Host-reach_session=") for cookie in cookies)
    assert all("Secure" in cookie for cookie in cookies)
    home = site.browser.get("/admin/")
    assert home.status_code == 200 and "Content-Encoding" not in home.headers
    assert home.headers.get_list("Strict-Transport-Security") == ["max-age=31536000"]

    add = "/admin/registry/team/add/"
    forged = {"name": "forged"} | form_token(site.browser, add)
    assert site.browser.post(add, data=forged, headers={"Origin": "https://other.example"}).status_code == 403
    assert submit(site.browser, add, name="care").status_code == 302
    assert site.gateway.rows("SELECT name FROM registry_team") == [("care",)]


def test_plain_http_redirects_pages_and_refuses_calls(site):
    before = len(site.shop.requests)
    for plain in (site.proxy.plain_url, site.gateway.url):
        page = httpx.get(f"{plain}/admin/?a=1", trust_env=False)
        assert (page.status_code, page.headers["Location"]) == (301, f"{site.proxy.url}/admin/?a=1")
    for path in ("/v1/call", "/mcp"):
        body = {"capability": "query_order", "params": ORDER}
        assert site.agent.post(site.proxy.plain_url + path, json=body).status_code == 403
    assert len(site.shop.requests) == before


def test_the_api_keeps_its_own_limits(site):
    assert call(site.agent, "query_order", ORDER).json()["status"] == "success"
    assert site.agent.get("/v1/tools", params={"q": "\U0001f4e6" * MAX_QUERY_LENGTH}).status_code == 200
    full = json.dumps({"capability": "query_order", "params": ORDER}).ljust(settings.REACH_MAX_REQUEST_BYTES).encode()
    assert site.agent.post("/v1/call", content=full).json()["status"] == "success"
    for too_large in (full + b" ", iter([full] * 8)):
        assert site.agent.post("/v1/call", content=too_large).json()["error"]["code"] == "request_too_large"


def test_the_longest_poll_and_call_are_waited_for(site):
    patience = int(re.search(r"proxy_read_timeout (\d+)s", SAMPLE.read_text())[1])
    assert patience > 2 * MAX_TIMEOUT_MS / 1000 + MAX_WAIT_SECONDS

    waiting = call(site.agent, "refund_order", REFUND)
    polled = site.agent.get(waiting.headers["Location"], params={"wait": LONGEST_CALL}, timeout=patience)
    assert (polled.status_code, polled.json()["status"]) == (202, "awaiting_approval")
    assert polled.elapsed.total_seconds() > min(LONGEST_CALL, MAX_WAIT_SECONDS) - 0.1

    site.shop.on("GET", "/orders/slow", Answer(json={}, delay=LONGEST_CALL * 0.99))
    assert call(site.agent, "query_order", {"order_id": "slow"}, timeout=patience).json()["status"] == "success"


def test_mcp_progress_arrives_while_the_call_runs(site):
    assert "query_order" in Mcp(site.proxy.url, site.key).tools()
    heard = threading.Event()
    site.shop.on("GET", "/orders/held", lambda _: Answer(json={"heard_first": heard.wait(30)}))
    params = {"name": "query_order", "arguments": {"order_id": "held"}, "_meta": {"progressToken": 1}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": HANDSHAKE}

    with site.agent.stream("POST", "/mcp", json=message, headers=headers) as reply:
        events = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert next(events)["method"] == "notifications/progress"
        heard.set()
        *_, last = events

    assert last["result"]["structuredContent"]["result"] == {"heard_first": True}


def test_a_websocket_carries_calls(site):
    with open_socket(site.proxy.url, site.key, ssl=site.proxy.tls) as socket:
        assert socket.finished(socket.call("query_order", ORDER))["status"] == "success"


def test_the_largest_file_is_imported_and_a_larger_one_is_explained(site):
    description = {"openapi": "3.1.0", "paths": {"/bins": {"get": {"operationId": "list_bins"}}}}

    def upload(size):
        files = {"file": ("depot.json", json.dumps(description).ljust(size).encode())}
        reply = submit(site.browser, IMPORT, files, name="depot", base_url=site.shop.url)
        return site.browser.get(reply.headers["Location"]).text

    assert "list_bins" in upload(settings.REACH_MAX_FILE_BYTES)
    assert "larger than the limit" in upload(settings.REACH_MAX_FILE_BYTES + 2**20)


def test_logins_are_counted_by_the_real_address_whatever_the_client_claims(site):
    def guess(address, claimed):
        lies = {"X_Forwarded_For": claimed, "X_Real_IP": claimed, "Forwarded": f"for={claimed}"}
        lies |= {"X_Forwarded_Proto": "http", "X_Forwarded_Host": "other.example"}
        with site.proxy.client(address=address, **lies) as client:
            return submit(client, LOGIN, username=f"nobody-{claimed}", password="wrong").status_code

    assert guess("127.0.0.2", "192.0.2.1") == 200
    # As if it had gone on guessing, without the cost of hashing each password.
    site.gateway.rows(f"UPDATE accounts_guesscount SET count = {GUESSES_AN_ADDRESS} WHERE count = 1 RETURNING 1")

    assert guess("127.0.0.2", "192.0.2.2") == 429
    assert guess("127.0.0.3", "127.0.0.2") == 200
    details = str(site.gateway.rows("SELECT detail FROM audit_entry WHERE kind = 'login'"))
    assert "127.0.0.2" in details and "192.0.2." not in details


@pytest.mark.parametrize("path", ["/metrics", "/%6detrics"])
def test_metrics_need_a_listed_address_and_a_key(site, path):
    with site.proxy.client(address="127.0.0.2", X_Forwarded_For="127.0.0.1") as outsider:
        assert outsider.get(path).status_code == 403
    assert site.agent.get(path).json()["error"]["code"] == "unauthenticated"


def test_the_access_log_holds_no_password_link_or_query(site):
    site.agent.get("/readyz?q=private-words")
    wait_until(lambda: "/readyz" in site.proxy.access_log.read_text())

    log = site.proxy.access_log.read_text()
    assert "/admin/set-password/" in log
    assert site.link.split("/")[-2] not in log and "private-words" not in log


@pytest.mark.parametrize("fault", [RESET, CLOSE, Answer(status=503)], ids=["reset", "closed", "503"])
@pytest.mark.parametrize("body", [b"", b"{}"], ids=["empty", "json"])
def test_a_post_that_arrived_is_never_sent_to_another_server(fault, body):
    with run_http_service() as one, run_http_service() as other, Proxy().running(one.port, other.port) as proxy:
        for server in (one, other):
            server.on("POST", "*", fault)
        with proxy.client() as client:
            # These leave idle connections, whose failure nginx is quickest to excuse.
            assert [client.get("/readyz").status_code for _ in range(2)] == [200, 200]
            assert client.post("/v1/call", content=body).status_code in (502, 503)

    assert [request.method for request in one.requests + other.requests].count("POST") == 1


def test_a_post_passes_over_a_server_that_is_down():
    with run_http_service() as up, Proxy().running(free_port(), up.port) as proxy, proxy.client() as client:
        assert [client.post("/v1/call", content=b"{}").status_code for _ in range(2)] == [200, 200]

    assert [request.body for request in up.requests] == [b"{}", b"{}"]
