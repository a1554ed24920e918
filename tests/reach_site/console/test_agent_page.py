import json
import os
import subprocess
import sys
import tomllib

import pytest
from playwright.sync_api import expect

from reach_site.console.access import pages as views
from reach_site.console.access.snippets import mcp_snippets
from registry.models import Agent, Pause
from registry.version import changing_registry
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.installation import CHECKOUT
from tests.support.programs import find_program

PAGE = "/admin/registry/agent/named/support/"
AWKWARD = 'it\'s "$(echo x)" <b>`y`\\'


def verdicts(response):
    return {row["tool"].name: (row["verdict"].name, " ".join(row["reasons"])) for row in response.context_data["rows"]}


def test_the_page_says_what_the_gate_does_and_why(admin, support):
    cast.configure(
        capabilities=[
            cast.refund_order(requires_approval=True),
            *(cast.query_order(name=name) for name in ("forbidden", "for_clerks")),
            *(cast.query_order(name=state, state=state) for state in ("shadow", "disabled")),
        ],
        end_users=[{"user_id": "u-7", "groups": ["clerks"]}],
        grants=[
            cast.grant(resource="shop/forbidden", effect="deny"),
            cast.grant("group:clerks", "read", "shop/for_clerks"),
        ],
        rules=[{"name": "cap", "capability": "refund_order", "when": "params.amount > 50", "effect": "deny"}],
    )
    statuses = {"ALLOWED": "success", "HELD": "awaiting_approval", "SHADOWED": "shadowed", "DENIED": "denied"}
    for context in ({"user_id": "u-7"}, {}):
        response = admin.send(PAGE, **context)
        shown = verdicts(response)
        assert (len(shown), shown["for_clerks"][0]) == (6, "ALLOWED" if context else "DENIED")
        for name, (verdict, _) in shown.items():
            params = cast.REFUND if name == "refund_order" else cast.ORDER
            assert support.call(name, params, context=context)["status"] == statuses[verdict], name
    assert "denied by grant" in shown["forbidden"][1]
    assert "always needs approval" in shown["refund_order"][1]
    assert "rule cap denies it when <code>params.amount &gt; 50</code>" in response.text
    assert "no grant lets stranger" in verdicts(admin.get("/admin/registry/agent/named/stranger/"))["query_order"][1]


def test_a_pause_and_an_unusable_credential_are_reasons_too(admin, shop):
    with changing_registry():
        Pause.objects.create(scope="writes")
    assert verdicts(admin.get(PAGE))["refund_order"] == ("PAUSED", "An operator has paused all writes.")
    cast.configure(services=[cast.http_service("shop", f"{shop.url}/moved")])
    response = admin.get(PAGE)
    assert verdicts(response)["query_order"][0] == "DENIED"
    assert "/v1/call" not in response.text


def test_only_those_who_see_every_tool_may_open_it(admin, owner):
    assert PAGE in admin.read(url(Agent.objects.get(name="support")))
    assert "Create a key" not in Visitor("audrey", "auditor").read(PAGE)
    assert [each.get(PAGE).status_code for each in (owner, Visitor("appa", "approver"), Visitor())] == [403, 403, 302]
    assert admin.get("/admin/registry/agent/named/nobody/").status_code == 404


def test_tools_are_paged_and_filtered(admin, shop, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 1)
    assert [list(verdicts(admin.send(PAGE, page=number))) for number in (1, 2)] == [["query_order"], ["refund_order"]]
    assert list(verdicts(admin.send(PAGE, q="MONEY"))) == ["refund_order"]
    assert "up to 200 characters" in admin.send(PAGE, user_id="u" * 201).text
    assert admin.send(PAGE, user_id="a\x00b").status_code == 200


def test_copied_snippets_work_as_they_are(page, support, shop):
    find_program("curl")
    schema = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"examples": [AWKWARD]}}}
    route = {"service": "shop", "path": "/orders"}
    cast.configure(capabilities=[cast.query_order(input_schema=schema, endpoint_config=route)])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    log_in_as_new(page, "ann", "admin")
    page.goto("/admin/registry/agent/")
    page.get_by_role("row", name="support").get_by_role("link", name="how to connect").click()
    page.get_by_label("End user").fill(AWKWARD)
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    variables = os.environ | {"REACH_KEY": support.key, "no_proxy": "127.0.0.1", "PYTHONPATH": str(CHECKOUT / "client")}
    for client, program in (("curl", "sh"), ("Python", sys.executable)):
        snippet = page.locator("details", has=page.get_by_text(client, exact=True))
        if client != "curl":
            snippet.locator("summary").click()
        snippet.get_by_role("button", name="Copy").click()
        expect(snippet.get_by_role("button")).to_have_text("Copied")
        copied = page.evaluate("navigator.clipboard.readText()")
        done = subprocess.run([program, "-c", copied], env=variables, capture_output=True, text=True, check=True)
        assert ("ok" in done.stdout, "malformed" in done.stdout) == (True, False)
    assert [(request.method, request.query) for request in shop.requests] == [("GET", {"order_id": [AWKWARD]})] * 2


@pytest.mark.parametrize("address", ["https://reach.example", "http://127.0.0.1:8900"])
def test_each_desktop_client_gets_its_own_format(address):
    texts, mcp = {each.client: each.text for each in mcp_snippets(address)}, f"{address}/mcp"
    bridge = json.loads(texts["Claude Desktop"])["mcpServers"]["agent-reach"]["args"]
    assert (bridge[2], "--allow-http" in bridge, " " in "".join(bridge)) == (mcp, "https" not in address, False)
    assert json.loads(texts["Cursor"])["mcpServers"]["agent-reach"]["url"] == mcp
    assert json.loads(texts["VS Code"])["servers"]["agent-reach"]["url"] == mcp
    assert tomllib.loads(texts["Codex"])["mcp_servers"]["agent-reach"]["url"] == mcp
    assert texts["Claude Code"].split()[5:7] == ["agent-reach", mcp]
