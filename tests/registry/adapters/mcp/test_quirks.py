"""Servers that bend the specification in their address, their greeting or their list."""

import pytest
from django.core.management import call_command
from mcp.server.mcpserver import MCPServer

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.errors import NotSent, ServiceFault
from registry.importers import preview
from registry.snapshot import current_snapshot
from tests.support import cast
from tests.support.asgi_server import run_asgi
from tests.support.gate_calls import calling, import_all
from tests.support.http_service import CLOSE, HANG, RESET, Answer
from tests.support.mcp_upstream import HANDSHAKE, calling_directly, run_upstream

EVENTS = {"Content-Type": "text/event-stream"}


def service(url):
    return {"services": [{"name": "tools", "adapter": "mcp", "config": {"base_url": url}}]}


def standings(upstream):
    found = preview(cast.HOST, upstream.url, "tools", adapter="mcp")
    return {each.key.removeprefix("tool "): each.standing for each in found.candidates}


def test_the_sdks_server_is_imported_at_an_address_with_a_query_that_it_redirects(store):
    server, seen = MCPServer("shop", log_level="CRITICAL"), []
    server.add_tool(lambda: "paid", "pay", structured_output=False)
    app = server.streamable_http_app(streamable_http_path="/mcp/")

    async def recording(scope, receive, send):
        if scope["type"] == "http":
            seen.append((scope["path"], scope["query_string"]))
        await app(scope, receive, send)

    with run_asgi(recording) as url, calling({}) as call:
        call_command("import", f"{url}/mcp?project=p%201", "--service", "tools", "--adapter", "mcp", "--activate")

        assert call("pay")["result"] == "paid"
        assert current_snapshot().services["tools"].adapter.config == {"base_url": f"{url}/mcp?project=p%201"}
    assert set(seen) == {("/mcp", b"project=p%201"), ("/mcp/", b"project=p%201")}


def test_a_query_is_sent_beside_a_credentials(store):
    key = {"name": "key", "service": "tools", "type": "api_key", "secret": "s3cret-s3cret"}
    key["config"] = {"location": "query", "name": "key"}
    with run_upstream() as upstream, calling(service(f"{upstream.url}?project=p1") | {"credentials": [key]}) as call:
        import_all("tools")

        assert call("any")["result"] == "done"
    assert {each.target for each in upstream.service.requests} == {"/mcp?project=p1&key=s3cret-s3cret"}


@pytest.mark.parametrize(
    ("query", "words"), [("a=1&api_key=x", "like a secret"), ("Key=x", "like a secret"), ("a=1#b", "#"), ("a= b", "#")]
)
def test_a_query_holds_no_secret_or_fragment(store, query, words):
    with pytest.raises(InvalidInput, match=words):
        cast.configure(**service(f"http://127.0.0.1:9/mcp?{query}"))


@pytest.mark.parametrize(("status", "given", "served"), [(307, "/mcp", "/mcp/"), (301, "/mcp/", "/mcp")])
def test_the_slash_is_learnt_before_a_write_and_the_location_is_never_visited(status, given, served):
    with run_upstream(HANDSHAKE, served) as upstream, run_upstream() as elsewhere:
        upstream.service.on("*", given, Answer(status=status, headers={"Location": elsewhere.url}, body="Moved"))
        with calling_directly(upstream.service.url + given) as call:
            assert call() == call() == "done"

    assert [each.path for each in upstream.asked("tools/call")] == [served] * 2
    assert (len(upstream.asked("tools/list")), elsewhere.service.requests) == (2, [])


def test_a_write_that_is_redirected_is_sent_nowhere_else():
    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.results["tools/call"] = Answer(status=307, headers={"Location": "/mcp/"})

        with pytest.raises(ServiceFault):
            call()

    assert [each.path for each in upstream.asked("tools/call")] == ["/mcp"]


def test_a_redirect_to_another_path_says_what_to_do():
    with run_upstream(path="/v2") as upstream, calling_directly(f"{upstream.service.url}/mcp") as call:
        upstream.service.on("*", "/mcp", Answer(status=307, headers={"Location": "/v2"}))
        upstream.service.on("*", "/mcp/", Answer(status=404))

        with pytest.raises(NotSent, match="Register the URL that it leads to"):
            call()

    assert "/v2" not in {each.path for each in upstream.service.requests}


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        *[("server/discover", Answer(status=status)) for status in (202, 405, 500, 502)],
        *[("server/discover", each) for each in (RESET, CLOSE, HANG, {}, Answer(body="<p>", headers=EVENTS))],
        ("initialize", {}),
        ("notifications/initialized", Answer(status=400)),
        ("notifications/initialized", Answer(status=500)),
    ],
)
def test_an_older_server_is_called_however_it_greets(method, answer, monkeypatch):
    if answer is HANG:
        monkeypatch.setattr("registry.adapters.mcp.session.DISCOVERY_SECONDS", 0.2)
    with run_upstream(HANDSHAKE) as upstream, calling_directly(upstream.url) as call:
        upstream.results[method] = answer

        assert call() == "done"


def test_a_newer_server_that_fails_is_not_taken_for_an_older_one():
    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        answers = [Answer(status=503)] * 3 + [upstream.results["server/discover"](None)]
        upstream.results["server/discover"] = lambda _: answers.pop(0)
        del upstream.results["initialize"]

        with pytest.raises(NotSent, match="503") as failed:
            call()

        assert (failed.value.transient, call()) == (True, "done")


def test_an_answer_need_not_end_its_event():
    def unended(message):
        return Answer(
            body=b"data: " + exact_json.dumps({"id": message["id"], "result": {"content": []}}), headers=EVENTS
        )

    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.results["tools/call"] = unended

        assert call() is None


def page(names, cursor=None):
    return {"tools": [{"name": name} for name in names], "nextCursor": cursor}


@pytest.mark.parametrize(
    "pages",
    [
        {None: page("a", 0), 0: page("b", False)},
        {None: page("a", ""), "": page("b")},
        {None: page("ab", ""), "": page("ab", "")},
        {None: page("ab", ""), "": Answer(status=400)},
        {None: page("a", "x"), "x": page("b", "x")},
        {None: page("a", "x"), "x": page("", "y"), "y": page("b", "z"), "z": {"tools": None}},
        {None: page("ab", "x"), "x": page("b", "y"), "y": {}},
        {None: page("ab", 1)} | {number: page("ab", number + 1) for number in range(1, 2000)},
    ],
)
def test_every_page_is_read_once_however_the_last_is_marked(store, pages):
    with run_upstream() as upstream:
        upstream.results["tools/list"] = lambda message: pages[message["params"].get("cursor")]

        assert standings(upstream) == {"a": "new", "b": "new"}
    assert len(upstream.asked("tools/list")) <= 4


def test_a_page_that_fails_is_not_taken_for_the_end(store):
    with run_upstream() as upstream, pytest.raises(InvalidInput, match="did not describe itself"):
        upstream.results["tools/list"] = lambda sent: Answer(status=400) if "cursor" in sent["params"] else page("a", 1)
        standings(upstream)


def test_odd_tools_cost_no_others(store):
    deep = {}
    for _ in range(150):
        deep = {"items": deep}
    unusable = {"deep": {"inputSchema": deep}, "nul": {"description": "a\x00"}, "twin": {"title": "Two"}}
    usable = {
        "bare": {},
        "nulls": dict.fromkeys(("description", "inputSchema", "annotations", "outputSchema")),
        "wrong_types": {"description": 7, "annotations": "safe", "execution": [], "inputSchema": {"required": True}},
        "infinite": {
            "description": "NaN",
            "inputSchema": {"properties": {"n": {"type": "number", "maximum": "<inf>"}}},
        },
        "again": {"inputSchema": {"properties": {"a": {}, "b": {}}, "required": ["a", "b"]}},
    }
    tools = [{"name": name, **fields} for name, fields in (unusable | usable).items()]
    tools += [None, {}, {"name": ""}, {"name": 7}, {"name": "twin"}, {"name": "bare"}]
    tools += [{"name": "again", "inputSchema": {"properties": {"a": {}, "b": {}}, "required": ["b", "a"]}}]

    def listing(message):
        return Answer(
            body=exact_json.dumps({"id": message["id"], "result": {"tools": tools}}).replace(b'"<inf>"', b"Infinity")
        )

    with run_upstream() as upstream, calling(service(upstream.url)) as call:
        upstream.results["tools/list"] = listing
        found = import_all("tools")

        assert {each.name for each in found.importable} == usable.keys()
        assert len(found.candidates) == len(usable) + len(unusable)
        for name in usable:
            assert call(name, **({"a": 1, "b": 2} if name == "again" else {}))["result"] == "done"


def test_a_result_with_an_infinity_is_not_mended():
    def infinite(message):
        return Answer(body=f'{{"id": "{message["id"]}", "result": {{"structuredContent": NaN, "tools": []}}}}')

    with run_upstream() as upstream, calling_directly(upstream.url) as call, pytest.raises(ServiceFault):
        upstream.results["tools/call"] = infinite
        call()
