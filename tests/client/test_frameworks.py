"""The manual's samples, and agents built on real libraries with a scripted model, on the demo's shop."""

import re
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from anyio.from_thread import start_blocking_portal
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from reach_client import AsyncReach, Reach, Toolbox, exact
from reach_client.langchain import async_langchain_tools, langchain_tools

from reach_site.demo import setup
from reach_site.demo.shop import running_shop
from registry.access.keys import create_key
from registry.models import Person
from registry.roles import Author
from tests.support import cast
from tests.support.approval_fixtures import Approver
from tests.support.http_service import Answer, run_http_service
from tests.support.installation import CHECKOUT
from tests.support.programs import free_port, listening, wait_until
from tests.support.teams import publish_now

QUESTION = {"messages": [("user", "Please help.")]}


class Scripted(BaseChatModel):
    """Each turn is a function of the last tool result, and gives words or a tool's name and arguments."""

    turns: list
    offered: dict = {}
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        self.offered = {tool.name: convert_to_openai_tool(tool) for tool in tools}
        return self

    def _generate(self, messages, *_, **__):
        results = [exact.loads(message.content) for message in messages if message.type == "tool"]
        said = self.turns[len(results)](results[-1] if results else None)
        if isinstance(said, str):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(said))])
        assert said[0] in self.offered
        call = {"name": said[0], "args": said[1], "id": f"call_{len(results)}"}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def demo(gateway, tmp_path, monkeypatch):
    with running_shop(tmp_path) as systems:
        monkeypatch.setenv("REACH_URL", gateway.url)
        monkeypatch.setenv("REACH_KEY", setup.install(systems).agent_key)
        yield


@pytest.fixture
def providers(monkeypatch):
    """Speaks for OpenAI and Anthropic: it asks for an order, and then says what the tool told it."""
    asked = {"name": "query_order", "arguments": '{"order_id": "A1001"}'}

    def words(text):
        return f"It is {exact.loads(text)['result']['status']}."

    def chat(body):
        last, call = body["messages"][-1], {"id": "c1", "type": "function", "function": asked}
        said = {"content": words(last["content"])} if last.get("tool_call_id") == "c1" else {"tool_calls": [call]}
        return {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **said}}]}

    def responses(body):
        if (last := body["input"][-1]).get("call_id") != "c1":
            return {"output": [{"type": "function_call", "call_id": "c1", **asked}]}
        text = {"type": "output_text", "text": words(last["output"]), "annotations": []}
        return {"output": [{"type": "message", "role": "assistant", "content": [text]}]}

    def messages(body):
        block = {"type": "tool_use", "id": "c1", "name": "query_order", "input": {"order_id": "A1001"}}
        if isinstance(last := body["messages"][-1]["content"], list):
            block = {"type": "text", "text": words(last[0]["content"])}
        return {"type": "message", "role": "assistant", "content": [block]}

    with run_http_service() as service:
        for path, model in {"/chat/completions": chat, "/responses": responses, "/v1/messages": messages}.items():
            service.on("POST", path, lambda request, model=model: Answer(json=model(request.json())))
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", service.url)
            monkeypatch.setenv(f"{name}_API_KEY", "for-tests")
        yield service


def key_of(name):
    return create_key(cast.HOST, Person.objects.get(username=name))


def test_every_sample_prints_what_it_says(gateway, demo, providers, monkeypatch):
    pages = (CHECKOUT / "client/README.md", CHECKOUT / "docs/client.md")
    samples = [each for page in pages for each in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)]
    assert {language for language, _ in samples} == {"python"}
    monkeypatch.setenv("POSTAGE_SECRET", "a-secret-of-some-length")
    monkeypatch.setenv("OWNER_KEY", key_of("owner"))
    servers, make_server = [], Toolbox.server
    monkeypatch.setattr(Toolbox, "server", lambda *arguments: servers.append(make_server(*arguments)) or servers[0])
    turns = [
        lambda _: ("query_order", {"order_id": "A1001"}),
        lambda order: ("track_parcel", {"tracking_number": order["result"]["tracking_number"]}),
        lambda parcel: f"It is at {parcel['result']['location']}.",
    ]
    printed = []
    names = {"__name__": __name__, "MODEL": "scripted", "PORT": free_port(), "chat_model": Scripted(turns=turns)}
    names["print"] = lambda value: printed.append(str(value))

    with ThreadPoolExecutor(1) as program:
        for _, sample in samples:
            printed.clear()
            running = program.submit(exec, sample, names)
            if ".serve(" in sample:
                wait_until(lambda running=running: running.done() or listening(names["PORT"]))
                try:
                    publish_now(Author.of(Person.objects.get(username="admin")))
                    assert str(Reach().call("quote_postage", {"kg": 2}).result["euros"]) == "2.20"
                finally:
                    for server in servers:
                        server.shutdown()
            running.result(60)
            if said := re.findall(r"print\(.*\)  # (.*)", sample):
                assert printed == said
            if "awaiting_approval" in sample:
                Approver(gateway.url, key_of("approver")).decide(names["refund"].envelope)
    assert all("query_order" in exact.dumps(request.json()["tools"]) for request in providers.requests)


def test_a_langchain_agent_corrects_itself_and_completes_a_refund_that_needs_approval(gateway, demo):
    approver = Approver(gateway.url, key_of("approver"))

    def approve():
        approver.decide(wait_until(lambda: [each for each in approver.queue() if "A1002" in exact.dumps(each)])[0])

    model = Scripted(
        turns=[
            lambda _: ("query_order", {"order": "A1002", "self": 1}),
            lambda refusal: ("query_order", {"order_id": "A1002"}) if refusal["status"] == "failed" else "Odd.",
            lambda order: ("refund_order", {"order_id": "A1002", "amount": float(order["result"]["total"]) - 0.5}),
            lambda refund: f"{refund['tool_name']} paid {refund['result']['amount']}.",
        ]
    )
    threading.Thread(target=approve, daemon=True).start()
    messages = create_agent(model, langchain_tools(Reach(), wait=30)).invoke(QUESTION)["messages"]
    assert messages[-1].content == "refund_order paid 128.5."
    assert [message.status for message in messages if message.type == "tool"] == ["error", "success", "success"]
    assert str(Reach().call("query_order", {"order_id": "A1002"}).result["refunded"]) == "128.5"
    assert "adjust_stock" not in model.offered
    assert model.offered["refund_order"]["function"]["parameters"]["properties"]["amount"]["multipleOf"] == 0.01


def test_langchain_tools_work_with_ainvoke(gateway, reach, key):
    model = Scripted(turns=[lambda _: ("query_order", cast.ORDER), lambda order: order["status"]])

    async def last_words():
        async with AsyncReach(gateway.url, key) as client:
            both = (langchain_tools(reach), await async_langchain_tools(client, "status of an order"))
            return [(await create_agent(model, tools).ainvoke(QUESTION))["messages"][-1].content for tools in both]

    with start_blocking_portal() as loop:
        assert loop.call(last_words) == ["success", "success"]


def test_resuming_from_a_checkpoint_repeats_no_write_but_a_new_conversation_does(reach, shop):
    crashes = [RuntimeError("The program died after the call.")]

    @wrap_tool_call
    def crash_once(request, handler):
        message = handler(request)
        if crashes:
            raise crashes.pop()
        return message

    model = Scripted(turns=[lambda _: ("refund_order", cast.REFUND), lambda refund: refund["status"]])
    agent = create_agent(model, langchain_tools(reach), middleware=[crash_once], checkpointer=InMemorySaver())
    first, second = ({"configurable": {"thread_id": name}} for name in "ab")
    with pytest.raises(RuntimeError, match="died"):
        agent.invoke(QUESTION, first)
    assert (agent.invoke(None, first)["messages"][-1].content, len(shop.requests)) == ("success", 1)
    assert (agent.invoke(QUESTION, second)["messages"][-1].content, len(shop.requests)) == ("success", 2)


THREAD = {"configurable": {"thread_id": "a"}}


@pytest.mark.parametrize(("resume", "on_demand"), [(None, False), (Command(resume=True), True)])
def test_a_held_call_interrupts_the_graph_until_it_is_approved_and_runs_once(reach, shop, approver, resume, on_demand):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    asked = ("reach_write_tool", {"name": "refund_order", "arguments": cast.REFUND})
    model = Scripted(turns=[lambda _: asked if on_demand else ("refund_order", cast.REFUND), lambda it: it["status"]])
    agent = create_agent(model, langchain_tools(reach, on_demand=on_demand), checkpointer=InMemorySaver())

    (held,) = agent.invoke(QUESTION, THREAD)["__interrupt__"]
    assert held.value["tool_name"] == "refund_order" and held.value["reasons"]
    for _ in range(2):
        assert agent.invoke(resume, THREAD)["__interrupt__"] == [held] and shop.requests == []
    approver().decide(held.value)
    assert (agent.invoke(resume, THREAD)["messages"][-1].content, len(shop.requests)) == ("success", 1)


@pytest.mark.parametrize("call", [("refund_order", cast.REFUND), ("settle", {}), ("settle_all", {})])
def test_resuming_a_rejected_call_tells_the_model_and_answers_no_other_interrupt(gateway, key, shop, approver, call):
    steps = {"settle": {"capability": "refund_order", "params": cast.REFUND}, "settle_all": {"capability": "settle"}}
    cast.configure(
        capabilities=[cast.refund_order(requires_approval=True)],
        workflows=[{"name": name, "description": "Settle.", "steps": [{"id": "pay", **steps[name]}]} for name in steps],
        grants=[cast.grant(resource="*/*")],
    )
    answers, person = [], approver()

    @wrap_tool_call
    async def then_ask(request, handler):
        message = await handler(request)
        answers.append(interrupt("Tell the customer?"))
        return message

    async def last_words():
        model = Scripted(turns=[lambda _: call, lambda it: it["error"]["message"]])
        async with AsyncReach(gateway.url, key) as client:
            tools = await async_langchain_tools(client)
            agent = create_agent(model, tools, middleware=[then_ask], checkpointer=InMemorySaver())
            (held,) = (await agent.ainvoke(QUESTION, THREAD))["__interrupt__"]
            await agent.ainvoke(Command(resume={held.id: "too early"}), THREAD)
            (request,) = held.value.get("waiting_for", [held.value])
            person.decide(request, approve=False, reason="Too much")
            await client.wait(held.value["task_id"])
            (other,) = (await agent.ainvoke(Command(resume={held.id: "go on"}), THREAD))["__interrupt__"]
            assert other.value == "Tell the customer?"
            return (await agent.ainvoke(Command(resume="no"), THREAD))["messages"][-1].content

    with start_blocking_portal() as loop:
        assert "Too much" in loop.call(last_words)
    assert (answers, shop.requests) == (["no"], [])


def test_a_graph_that_cannot_be_resumed_is_not_interrupted_and_its_model_fetches_the_outcome(reach, shop, approver):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    person = approver()

    def follow(pending):
        assert pending["status"] == "awaiting_approval" and "reach_get_outcome" in pending["hint"]
        person.decide(pending)
        return "reach_get_outcome", {"task_id": pending["task_id"]}

    model = Scripted(turns=[lambda _: ("refund_order", cast.REFUND), follow, lambda it: it["status"]])
    state = create_agent(model, langchain_tools(reach)).invoke(QUESTION, THREAD)
    assert (state["messages"][-1].content, len(shop.requests)) == ("success", 1)


def test_a_model_reads_on_in_a_cut_result_or_selects_from_it(reach, shop):
    cast.configure(capabilities=[cast.query_order(max_output_size=1000)])
    shop.on("GET", "/orders/*", Answer(json=(lines := [{"sku": f"S{number}"} for number in range(200)])))
    tools = {tool.name: tool for tool in langchain_tools(reach)}
    page = exact.loads(tools["query_order"].invoke(cast.ORDER))
    task, read = {"task_id": page["task_id"]}, page["result"]
    assert len(read) < 200 and "reach_get_outcome" in page["hint"]
    while cursor := page.get("next_cursor"):
        page = exact.loads(tools["reach_get_outcome"].invoke(task | {"cursor": cursor, "select": None}))
        read += page["result"]
    assert read == lines
    assert exact.loads(tools["reach_get_outcome"].invoke(task | {"select": "length(@)"}))["result"] == 200
    assert len(shop.requests) == 1


def test_tools_on_demand_refuse_the_wrong_kind_and_bad_arguments_and_reach_nothing(reach, shop):
    tools = {tool.name: tool for tool in langchain_tools(reach, on_demand=True)}
    assert list(tools) == ["reach_search_tools", "reach_read_tool", "reach_write_tool", "reach_get_outcome"]
    refund = {"id": "pay", "capability": "refund_order", "params": cast.REFUND}
    for name, arguments, code in [
        ("reach_read_tool", {"name": "refund_order", "arguments": cast.REFUND}, "not_a_read"),
        ("reach_read_tool", {"name": "(plan)", "arguments": {"steps": [refund]}}, "not_a_read"),
        ("reach_write_tool", {"name": "query_order", "arguments": cast.ORDER}, "not_a_write"),
        ("reach_read_tool", {"name": "refund_order", "only": "write"}, "malformed_request"),
        ("reach_read_tool", {"name": "query_order", "arguments": "A1"}, "malformed_request"),
        ("reach_read_tool", {"name": "nothing"}, "no_such_capability"),
        ("reach_search_tools", {}, "malformed_request"),
        ("reach_search_tools", {"query": "order", "limit": -1}, "malformed_request"),
        ("reach_get_outcome", {"task_id": "0" * 32}, "no_such_task"),
    ]:
        message = tools[name].invoke({"type": "tool_call", "id": "c1", "name": name, "args": arguments})
        assert (message.status, exact.loads(message.content)["error"]["code"]) == ("error", code)
    assert shop.requests == []


def test_the_package_installs_with_httpx_alone_and_is_typed(tmp_path):
    def run(*command):
        return subprocess.run([*map(str, command)], capture_output=True, text=True, cwd=tmp_path, timeout=300)

    project = tomllib.loads((CHECKOUT / "client/pyproject.toml").read_text())["project"]
    assert [re.match(r"\w+", each)[0] for each in project["dependencies"]] == ["httpx"]
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "venv/bin/python"
    run(*uv, "venv", "--python", sys.executable, "venv").check_returncode()
    run(*uv, "pip", "install", "--python", python, CHECKOUT / "client").check_returncode()
    assert list(tmp_path.glob("venv/lib/*/site-packages/reach_client/py.typed"))
    without_extra = run(python, "-I", "-c", "import reach_client; print('imported'); import reach_client.langchain")
    assert (without_extra.stdout, "./client[langchain]" in without_extra.stderr) == ("imported\n", True)
