"""Against an agent on the official SDK, and a scripted one for what the SDK will not do."""

import asyncio
import threading
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest
from a2a.helpers import proto_helpers as parts
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HTTPAuthSecurityScheme, SecurityScheme
from starlette.applications import Starlette

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.a2a import A2aAdapter
from registry.adapters.a2a.settings import CARD_PATH
from registry.adapters.errors import ServiceFault
from registry.importers import Source, preview
from registry.models import Service
from tests.support import cast
from tests.support.api import Api
from tests.support.asgi_server import behind_bearer, run_asgi
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.gate_calls import caller, calling, example_of, import_all
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.programs import free_port
from tests.support.stored_files import described, download
from tests.support.subjects import EXACT_NUMBERS, REPLY_CAP, SECRET, Case, Subject

PATHS = {"jsonrpc": "/a2a", "http+json": "/rest", "jsonrpc-0.3": "/a2a"}
BEARER = {"type": "bearer", "secret": SECRET}


class Researcher(AgentExecutor):
    """Does what the first word of its message says."""

    def __init__(self):
        self.messages, self.release = [], threading.Event()

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        order, data = context.get_user_input().split()[0], parts.get_data_parts(context.message.parts)
        key = context.call_context.state["headers"]["authorization"]
        replies = {"status": "shipped", "large": "x" * REPLY_CAP, "leak": key}
        if order in replies:
            return await event_queue.enqueue_event(parts.new_text_message(replies[order]))
        if not context.current_task:
            await event_queue.enqueue_event(parts.new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        endings = {
            "reject": (task.reject, "not my field"),
            "fail": (task.failed, key),
            "ask": (task.requires_input, "Who?"),
        }
        if order in endings:
            end, words = endings[order]
            return await end(task.new_agent_message([parts.new_text_part(words)]))
        await task.start_work()
        while order == "wait" and not self.release.is_set():
            await asyncio.sleep(0.02)
        files = [
            parts.new_raw_part(b"\0", "image/png", "a.png"),
            parts.new_url_part("http://127.0.0.1:9/b", "text/csv"),
        ]
        report = [parts.new_data_part(data[0]) if data else parts.new_text_part(f"Done: {context.get_user_input()}")]
        await task.add_artifact(files if order == "files" else report, name="report")
        return await task.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


@pytest.fixture(scope="module")
def agent():
    agent = Researcher()
    card = AgentCard(
        name="Researcher",
        capabilities=AgentCapabilities(),
        skills=[AgentSkill(id="supplier-report", name="Report", description="Looks into a supplier.", tags=["buying"])],
        security_schemes={"key": SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))},
    )
    handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=True),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    with run_asgi(behind_bearer(Starlette(routes=routes), SECRET, public=[CARD_PATH])) as agent.url:
        for binding, path in (("GRPC", ""), ("HTTP+JSON", "/rest"), ("JSONRPC", "/a2a")):
            interface = AgentInterface(url=agent.url + path, protocol_binding=binding, protocol_version="1.0")
            card.supported_interfaces.append(interface)
        yield agent


@pytest.fixture
def scripted():
    with run_http_service() as service:
        yield service


def told(message, **fields):
    return Case({}, {"message": message}, **fields)


def registered(url, **capability):
    schema = {"type": "object", "properties": {"message": {"type": "string"}}}
    route = {"service": "research", "poll_sec": 1}
    return {
        "services": [{"name": "research", "adapter": "a2a", "config": {"base_url": url}}],
        "credentials": [{"name": "key", "service": "research", **BEARER}],
        "capabilities": [{"name": "ask", "input_schema": schema, "endpoint_config": route, **capability}],
    }


def task_in(state):
    def answer(request):
        task = {"id": "T1", "status": {"state": f"TASK_STATE_{state}"}}
        sent = request.json()
        return Answer(json={"id": sent["id"], "result": {"task": task} if sent["method"] == "SendMessage" else task})

    return answer


def sends_at(service):
    return [each for each in service.requests if b"SendMessage" in each.body]


class TestContract(Contract):
    adapter = "a2a"

    @pytest.fixture(scope="class", params=PATHS)
    @classmethod
    def subject(cls, agent, request):
        with run_http_service() as broken, pytest.MonkeyPatch.context() as patch:
            # With no job to follow it here, a task has to end within the first attempt, also on a busy machine.
            patch.setattr("registry.adapters.a2a.adapter.QUICK_PAUSES", [0.01] * 1000)
            patch.setattr("registry.adapters.a2a.adapter.QUICK_SECONDS", 10)
            broken.on("POST", "/slow*", HANG)
            broken.on("POST", "/dropped*", RESET)
            echo = Case({"instruction": "echo"}, pick=lambda result: result["artifacts"][0]["content"]["value"])
            yield Subject(
                config={"base_url": agent.url + PATHS[request.param], "interface": request.param},
                credential=BEARER,
                received=lambda: len(agent.messages) + len(broken.requests),
                down={"base_url": f"http://127.0.0.1:{free_port()}"},
                success=told("status", pick=lambda result: result["message"], expect="shipped"),
                bad_parameter=told(""),
                refusal=told("reject", expect="not my field"),
                slow=told("x", config={"base_url": f"{broken.url}/slow", "interface": request.param}),
                dropped=told("x", config={"base_url": f"{broken.url}/dropped", "interface": request.param}),
                oversized=told("large"),
                text=echo,
                numbers=replace(echo, refuses=tuple(EXACT_NUMBERS)),
                leaks=(told("leak"), told("fail")),
            )

    def test_a_number_that_a_double_holds_is_sent(self, subject, driver):
        case = replace(subject.numbers, params={"value": [Decimal("19.99"), 2**53, True]})

        assert case.pick(driver.reply(case).value) == [Decimal("19.99"), 2**53, True]

    def test_files_are_labelled_and_links_are_passed_on(self, driver):
        assert driver.reply(told("files")).value["artifacts"][0]["content"] == [
            {"encoding": "base64", "content_type": "image/png", "filename": "a.png", "data": "AA=="},
            {"url": "http://127.0.0.1:9/b", "content_type": "text/csv"},
        ]

    def test_a_question_is_a_result_only_in_a_conversation(self, driver):
        schema = {"type": "object", "properties": {"message": {}, "task_id": {}}}
        asking = Case({"conversation": True}, {"message": "ask"}, input_schema=schema)

        question = driver.reply(asking).value
        answered = driver.reply(replace(asking, params={"message": "Acme", "task_id": question["task_id"]})).value

        assert (question["state"], question["message"]) == ("input_required", "Who?")
        assert (answered["task_id"], answered["artifacts"][0]["content"]) == (question["task_id"], "Done: Acme")
        assert driver.error(told("ask")).code == "input_required"


def test_the_manuals_example(agent, gateway):
    manifest = example_of("a2a", {"https://agent.example": agent.url})
    with calling(manifest | {"credentials": registered(agent.url)["credentials"]}):
        api = Api(gateway.url, cast.agent_key("support"))
        result = api.finished(api.call("check_supplier", {"supplier": "Acme"}))["result"]

    assert (result["state"], result["artifacts"]) == (
        "completed",
        [{"name": "report", "content": {"supplier": "Acme"}}],
    )
    assert parts.get_text_parts(agent.messages[-1].parts) == ["Report on the supplier named in the data."]


@pytest.mark.parametrize("as_job", [False, True])
def test_an_agents_file_is_stored_and_can_be_sent_back(agent, gateway, monkeypatch, as_job):
    if as_job:
        monkeypatch.setattr("registry.adapters.a2a.adapter.QUICK_PAUSES", [])
    fields = {"message": {"type": "string"}, "scan": {"type": "string", "contentEncoding": "base64"}}
    with calling(registered(f"{agent.url}/a2a", input_schema={"type": "object", "properties": fields})) as call:
        api = Api(gateway.url, cast.agent_key("support"))
        file = api.finished(call("ask", message="files"))["result"]["artifacts"][0]["content"][0]

        assert file == described(file, b"\0", "a.png", "image/png") and download(api, file).content == b"\0"
        assert api.finished(call("ask", message="status", scan=file["file"]))["status"] == "success"
    assert parts.get_data_parts(agent.messages[-1].parts) == [{"scan": "AA=="}]


def conversing(url):
    schema = {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("message", "task_id", "context_id")},
    }
    route = {"service": "research", "poll_sec": 1, "conversation": True}
    return registered(url, input_schema=schema, endpoint_config=route)


def test_only_the_caller_who_began_a_conversation_can_continue_it(agent, gateway, monkeypatch):
    # Each task is then followed as a job, whose looks must use the agent's own id.
    monkeypatch.setattr("registry.adapters.a2a.adapter.QUICK_PAUSES", [])
    with calling(conversing(f"{agent.url}/a2a")):
        ann, strangers = caller("support", "ann"), [caller("support", "bob"), caller("support"), caller("other", "ann")]
        api = Api(gateway.url, cast.agent_key("support"))
        question = api.finished(ann("ask", message="ask"))["result"]
        ids, first = {name: question[name] for name in ("task_id", "context_id")}, agent.messages[-1]

        refused = [stranger("ask", message="Evil", **{name: ids[name]}) for stranger in strangers for name in ids]
        refused += [ann("ask", message="Evil", task_id=each) for each in (first.task_id, ids["context_id"], "é")]

        assert {(each["status"], each["error"]["code"]) for each in refused} == {("failed", "invalid_params")}
        assert agent.messages[-1] is first
        answered = api.finished(ann("ask", message="Acme", **ids))["result"]

    assert answered["task_id"] == ids["task_id"]
    assert (agent.messages[-1].task_id, agent.messages[-1].context_id) == (first.task_id, first.context_id)


def test_an_id_from_one_agent_continues_nothing_at_another(scripted):
    scripted.on("POST", "/*", task_in("INPUT_REQUIRED"))
    schema = {"type": "object", "properties": {"message": {}, "task_id": {}}}
    asking = Case({"conversation": True}, {"message": "x"}, input_schema=schema)

    with closing(Driver(A2aAdapter, Subject({"base_url": f"{scripted.url}/one"}, None))) as driver:
        params = {"message": "x", "task_id": driver.reply(asking).value["task_id"]}
        error = driver.error(replace(asking, params=params, config={"base_url": f"{scripted.url}/two"}))

    assert (error.code, len(scripted.requests)) == ("invalid_params", 1)


def test_a_task_that_outlasts_the_calls_timeout_is_collected_later(agent, gateway):
    before = len(agent.messages)
    with calling(registered(f"{agent.url}/a2a", timeout_ms=2000)) as call:
        api, waiting = Api(gateway.url, cast.agent_key("support")), call("ask", message="wait")
        assert waiting["status"] == "running"
        agent.release.set()

        assert api.finished(waiting)["result"]["artifacts"][0]["content"] == "Done: wait"
    assert len(agent.messages) == before + 1


def test_an_accepted_task_is_not_sent_again_whatever_becomes_of_the_looks(scripted, gateway, monkeypatch):
    monkeypatch.setattr("registry.adapters.a2a.adapter.QUICK_PAUSES", [0])
    scripted.on("POST", "/", task_in("WORKING"), Answer(status=401), RESET, task_in("COMPLETED"))

    with calling(registered(scripted.url, action="read")) as call:
        ended = Api(gateway.url, cast.agent_key("support")).finished(call("ask", message="x"))

    assert (ended["result"]["state"], len(sends_at(scripted)), len(scripted.requests)) == ("completed", 1, 4)


@pytest.mark.parametrize("capability", [{"action": "read"}, {"idempotent": True}, {}])
def test_a_message_that_got_no_answer_is_not_sent_again(scripted, store, capability):
    scripted.on("POST", "/", RESET)

    with calling(registered(scripted.url, **capability)) as call:
        assert call("ask", message="x")["error"]["code"] == "no_answer"
    assert len(scripted.requests) == 1


@pytest.mark.parametrize(
    ("answer", "code"),
    [(Answer(json={"error": {"code": -32001}}), "task_lost"), (task_in("REJECTED"), "service_refused")],
)
def test_a_task_that_is_lost_or_rejected_later_may_have_done_some_work(scripted, gateway, monkeypatch, answer, code):
    monkeypatch.setattr("registry.adapters.a2a.adapter.QUICK_PAUSES", [])
    scripted.on("POST", "/", task_in("SUBMITTED"), answer)

    with calling(registered(scripted.url)) as call:
        ended = Api(gateway.url, cast.agent_key("support")).finished(call("ask", message="x"))

    assert (ended["status"], ended["error"]["code"], len(sends_at(scripted))) == ("unknown", code, 1)


def test_a_task_that_is_rejected_just_after_it_was_seen_working_may_have_done_some_work(scripted, monkeypatch):
    monkeypatch.setattr("registry.adapters.a2a.adapter.QUICK_SECONDS", 10)
    scripted.on("POST", "/", task_in("WORKING"), task_in("REJECTED"))

    with closing(Driver(A2aAdapter, Subject({"base_url": scripted.url}, None))) as driver:
        assert driver.error(told("x")).may_have_acted


def test_a_reply_that_is_no_task_is_not_a_result(scripted):
    scripted.on("POST", "/", lambda request: Answer(json={"id": request.json()["id"], "result": {"ok": True}}))

    with closing(Driver(A2aAdapter, Subject({"base_url": scripted.url}, None))) as driver:
        assert isinstance(driver.error(told("x")), ServiceFault)


def test_a_card_is_imported_from_its_url_and_again_by_asking(agent, store):
    with calling({}) as call:
        found = import_all("research", agent.url + CARD_PATH)
        cast.configure(credentials=registered(agent.url)["credentials"])
        assert call("supplier-report", message="status")["result"]["message"] == "shipped"
        again = preview(cast.HOST, None, "research")

    (entry,) = (each.entry for each in found.candidates)
    assert (entry["action"], entry["description"], entry["tags"]) == ("write", "Looks into a supplier.", ["buying"])
    assert Service.objects.get().config == {"base_url": f"{agent.url}/rest", "interface": "http+json"}
    assert found.credential == {"type": "bearer", "config": {}}
    assert ([each.standing for each in again.candidates], again.config) == (["unchanged"], {})


def test_an_address_in_a_card_is_used_only_once_someone_gives_it(scripted, store):
    with run_http_service() as named:
        card = {"name": "Old", "protocolVersion": "0.3.0", "url": f"{named.url}/a2a", "skills": [{"id": "talk"}]}
        scripted.on("GET", CARD_PATH, Answer(json=card))
        for source in (scripted.url + CARD_PATH, Source(exact_json.dumps(card), "card.json")):
            assert named.url in preview(cast.HOST, source, "old").candidates[0].notes[0]
            with pytest.raises(InvalidInput, match="--base-url"):
                import_all("old", source)

        import_all("old", source, base_url=f"{scripted.url}/a2a")
        import_all("old")

        assert Service.objects.get().config == {"base_url": f"{scripted.url}/a2a", "interface": "jsonrpc-0.3"}
        assert named.requests == []


def test_a_card_with_no_usable_interface_is_refused(store):
    card = {"skills": [{"id": "talk"}], "supportedInterfaces": [{"url": "file:///x", "protocolBinding": "JSONRPC"}]}

    with pytest.raises(InvalidInput, match="offers neither JSON-RPC"):
        preview(cast.HOST, Source(exact_json.dumps(card), "card.json"), "new")
