"""A link in a tool's result is read by whoever got it, through the gate."""

import base64

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from audit.models import Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.pauses import pause
from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import Answer
from tests.support.mcp import REVISIONS, Mcp
from tests.support.mcp_upstream import run_upstream

READ, URI = "reach_read_resource", "report://2027/Q1 für alle?v=1"
LINK = {"type": "resource_link", "uri": URI, "name": "Q1", "mimeType": "text/plain"}
SECRET = "wr1te/s3cret-0123456789"


def report(**changes):
    route = {"service": "reports", "tool": "any", "definition": {}}
    schema = {"type": "object", "properties": {"year": {"type": "integer"}}}
    return {
        "name": "report",
        "description": "Reports.",
        "input_schema": schema,
        "endpoint_config": route,
    } | changes


def holds(upstream, *contents):
    upstream.results["resources/read"] = {"contents": [{"uri": URI} | each for each in contents]}


@pytest.fixture
def upstream(support):
    with run_upstream() as upstream:
        upstream.results["tools/call"] = {"content": [LINK]}
        holds(upstream, {"text": "Sales rose.", "mimeType": "text/plain"})
        login = {"service": "reports", "type": "bearer"}
        cast.configure(
            services=[{"name": "reports", "adapter": "mcp", "config": {"base_url": upstream.url}}],
            credentials=[
                login | {"name": "writer", "secret": SECRET},
                login | {"name": "reader", "secret": "r3ad/0123456789", "access": "read"},
            ],
            capabilities=[report()],
            agents=[{"name": "other"}],
            grants=[cast.grant(agent, resource="*/*") for agent in ("support", "other")],
        )
        yield upstream


def read(api, made, uri=URI, **fields):
    return api.call(READ, {"task_id": made["task_id"], "uri": uri}, **fields)


def code(reply):
    return reply["error"]["code"]


def test_a_link_is_read_with_the_credential_that_got_it_and_recorded(upstream, support):
    made = support.call("report")
    pause(cast.HOST, "writes")
    holds(upstream, {"text": f"Sales rose. {SECRET}"})

    got = read(support, made)

    assert (made["result"], got["result"]) == (LINK, {"uri": URI, "text": "Sales rose. [redacted]"})
    [asked] = upstream.asked("resources/read")
    assert (asked.json()["params"]["uri"], asked.headers["Authorization"]) == (URI, f"Bearer {SECRET}")
    entry = Entry.objects.get(task_id=got["task_id"])
    assert (entry.capability, entry.service, entry.summary["result"]) == (READ, "reports", got["result"])
    assert f"a link from report, in task {made['task_id']}" in entry.detail["reasons"]
    assert Entry.objects.get(task_id=made["task_id"]).summary.keys() == {"params", "result"}


def test_one_links_failure_is_not_flagged_as_the_mcp_tools_own(upstream, support, gateway):
    result = Mcp(gateway.url, support.key).result(READ, {"task_id": support.call("report")["task_id"], "uri": "a://b"})
    assert (result["isError"], code(result["structuredContent"])) == (False, "no_such_link")


def test_nobody_else_reads_it(upstream, support, gateway):
    def token(**scope):
        return Api(gateway.url, support.post("/v1/tokens", scope)["token"])

    ann, bob = ({"context": {"user_id": name}} for name in ("ann", "bob"))
    made, other = support.call("report", **ann), Api(gateway.url, cast.agent_key("other"))
    narrow = token(user_id="ann", capabilities=["query_order"])

    refused = [read(other, made, **ann), read(support, made, **bob), read(support, made), read(narrow, made)]

    assert {(each.http, code(each)) for each in refused} == {(404, "no_such_task")}
    assert not upstream.asked("resources/read")
    own = token(user_id="ann", capabilities=["report"])
    got = read(own, made)
    assert (own.task(got)["status"], narrow.task(got).http) == ("success", 404)


def test_only_what_the_server_gave_as_a_link_and_the_caller_was_shown_is_read(upstream, support):
    posing = LINK | {"uri": "file:///etc/shadow"}
    upstream.results["tools/call"] = {"structuredContent": {"echo": posing}, "content": [LINK]}
    made = support.call("report")
    cast.configure(capabilities=[report(mask=["uri"])])
    masked = support.call("report", {"year": 1})

    refused = [read(support, made, posing["uri"]), read(support, made, f"{URI}/.."), read(support, masked)]

    assert {(each.http, code(each)) for each in refused} == {(404, "no_such_link")}
    assert support.call(READ, {"uri": URI}).outcome == (422, "failed", "invalid_params")
    assert not upstream.asked("resources/read")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"grants": [cast.grant(resource="reports/*", effect="deny")]}, "not_granted"),
        (
            {"rules": [{"name": "old", "capability": "report", "when": "params.year < 2020", "effect": "deny"}]},
            "denied_by_rule",
        ),
        ({"capabilities": [report(state="disabled")]}, "capability_disabled"),
        ({"capabilities": [report(requires_approval=True)]}, "approval_required"),
        ({"capabilities": [report(action="read")]}, "capability_changed"),
        (None, "paused"),
    ],
)
def test_a_link_lasts_only_while_its_call_would_be_allowed(upstream, support, accepted, deliver, change, expected):
    made = support.call("report", {"year": 2019})
    queued = change and accepted(READ, {"task_id": made["task_id"], "uri": URI}, due_at=None)
    cast.configure(**change) if change else pause(cast.HOST, "service", "reports")

    assert code(read(support, made)) == expected
    assert not queued or deliver(queued).outcome["error"]["code"] == expected
    assert not upstream.asked("resources/read")


def test_an_approval_covers_the_calls_links(upstream, support, approver):
    cast.configure(capabilities=[report(requires_approval=True)])
    person, made = approver(), support.call("report")
    assert code(read(support, made)) == "no_such_link"

    person.decide(made)
    support.finished(made)

    assert read(support, made)["status"] == "success"


def test_masks_apply_and_the_rest_of_the_tools_shaping_does_not(upstream, support):
    shaping = {"output_schema": {"type": "object", "required": ["name"]}, "summary_fields": ["type", "uri"]}
    cast.configure(capabilities=[report(mask=["salary", {"preset": "emails"}], **shaping)])
    holds(upstream, {"text": "Ask ann@example.com."}, {"text": '{"salary": 90000}'}, {"blob": "JVBERg=="})

    got = read(support, support.call("report"))

    assert [part and part["text"] for part in got["result"]][1:] == ["[redacted]", None]
    assert got["result"][0]["text"].startswith("Ask ") and "ann@" not in exact_json.dumps_text(got)


def test_the_history_shows_nothing_of_a_link_from_a_tool_with_sensitive_fields(upstream, support):
    schema = {"type": "object", "properties": {"year": {"x-sensitive": True}}}
    cast.configure(capabilities=[report(input_schema=schema)])

    got = read(support, support.call("report"))

    recorded = exact_json.dumps_text(Entry.objects.get(task_id=got["task_id"]).summary)
    assert (got["result"]["text"], "Sales" in recorded, "Q1" in recorded) == ("Sales rose.", False, False)


def test_a_link_that_came_through_a_workflow_or_a_fallback_is_read(upstream, support, shop):
    shop.on("GET", "/orders/*", Answer(status=503))
    schema = cast.query_order()["input_schema"]
    standing_in = cast.query_order(retries=0, fallback={"capability": "report"}, mask=[{"pattern": "rose"}])
    cast.configure(
        capabilities=[report(action="read", input_schema=schema), standing_in],
        workflows=[{"name": "closing", "steps": [{"id": "q1", "capability": "report", "params": {"order_id": "A1"}}]}],
    )

    run, stand_in = support.finished(support.call("closing")), support.call("query_order", {"order_id": "A1"})

    assert [read(support, each)["result"]["text"] for each in (run, stand_in)] == ["Sales rose.", "Sales [redacted]."]


def test_a_model_with_only_tools_is_told_how_to_read_a_link(upstream, support, gateway):
    mcp = Mcp(gateway.url, support.key, "2025-03-26")

    made = mcp.result("report")

    assert [block["type"] for block in made["content"]] == ["text"] and READ in made["content"][0]["text"]
    assert mcp.tools()[READ]["annotations"]["readOnlyHint"]
    assert (
        mcp.call(READ, {"task_id": made["structuredContent"]["task_id"], "uri": URI})["result"]["text"] == "Sales rose."
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_reads_a_link_whole(upstream, support, gateway, mode):
    text, picture = "Zoë " * 20_000, base64.b64encode(bytes(range(256)) * 400).decode()
    holds(upstream, {"text": text}, {"blob": picture, "mimeType": "image/png"})

    async def use():
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {support.key}"}, timeout=60, trust_env=False)
        async with http, Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client:
            link = (await client.call_tool("report")).content[-1]
            assert (link.name, (await client.list_resources()).resources) == ("Q1", [])
            return (await client.read_resource(link.uri)).contents

    words, image = anyio.run(use)

    assert (words.text == text, image.blob == picture, image.mime_type) == (True, True, "image/png")


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_read_that_is_refused_or_fails_is_an_error_of_the_protocol(upstream, support, gateway, revision):
    mine, theirs = (Mcp(gateway.url, key, revision) for key in (support.key, cast.agent_key("other")))
    uri = mine.result("report")["content"][-1]["uri"]
    del upstream.results["resources/read"]

    errors = [
        who.send("resources/read", uri=each)["error"] for who, each in [(theirs, uri), (mine, "x:y"), (mine, uri)]
    ]

    assert [each["code"] for each in errors] == [-32602, -32602, -31000]
    assert (errors[2]["data"]["error"]["code"], len(upstream.asked("resources/read"))) == ("service_refused", 1)


def test_no_tool_can_take_the_name(upstream):
    with pytest.raises(InvalidInput, match="gateway's own tools"):
        cast.configure(capabilities=[report(name=READ)])
