import enum
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID

import httpx
import pydantic
import pytest
import uvicorn
from reach_client import Reach, Refuse, Refused, Toolbox, current_call, exact
from reach_client.publishing.shapes import Shapes

from reach_base.schemas import Schema
from reach_base.schemas.check import schema_problems
from registry.access.keys import create_key
from registry.models import Person, Service
from tests.support import cast
from tests.support.programs import free_port, wait_until
from tests.support.teams import publish_now, two_teams

SECRET = "depot-secret-0123456789"
AMOUNT = Decimal("12345678901234567.10")


class Speed(enum.Enum):
    SLOW = "slow"


@dataclass
class Line:
    sku: str
    units: list[int] = field(default_factory=list)


class Note(TypedDict):
    text: str
    by: NotRequired[str]


class Folder(pydantic.BaseModel):
    price: Decimal
    inside: list["Folder"] = []


class Box(pydantic.BaseModel):
    kind: Literal["box"]


class Tube(pydantic.BaseModel):
    kind: Literal["tube"]


class Parcel(pydantic.BaseModel):
    discriminator: str = ""
    packing: Box | Tube = pydantic.Field(discriminator="kind")


@dataclass
class Loop:
    next: "Loop | None"


@pytest.fixture
def depot():
    toolbox = Toolbox("depot", SECRET)
    toolbox.ran = []

    @toolbox.tool
    def book(amount: Annotated[Decimal, {"minimum": 0}], line: Line, folder: Folder | None = None) -> dict[str, Any]:
        """Book a line.

        Args:
            amount: In euros,
                to the cent.
            line (Line): What to book.

        Cannot be undone.
        """
        toolbox.ran.append(line)
        if line.sku == "gone":
            raise Refuse("That is sold out.")
        if line.sku == "bug":
            raise KeyError("an internal detail")
        return {"amount": amount, "line": line, "folder": folder, "odd": object() if line.sku == "odd" else None}

    @toolbox.tool(idempotent=True, name="touch")
    async def _touch() -> list[str | None]:
        """Say which call this is."""
        return [current_call().trace_id, current_call().idempotency_key]

    return toolbox


@contextmanager
def serving(toolbox, kind="wsgi"):
    port = free_port()
    if kind == "wsgi":
        with toolbox.server(port) as server:
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                server.shutdown()
        return
    server = uvicorn.Server(uvicorn.Config(toolbox.asgi, host="127.0.0.1", port=port, log_config=None, loop="asyncio"))
    threading.Thread(target=server.run, daemon=True).start()
    wait_until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True


def as_person(gateway, name):
    return Reach(gateway.url, create_key(cast.HOST, Person.objects.get(username=name)))


def test_a_tagged_union_has_a_schema_that_the_gateway_accepts():
    shapes = Shapes()
    schema = shapes.whole(shapes.of(Parcel))
    assert schema_problems(schema) == [] and "discriminator" in schema["properties"]
    assert [bool(Schema(schema).problems({"packing": {"kind": kind}})) for kind in ("tube", "bag")] == [False, True]


@pytest.mark.parametrize(
    ("hint", "sent", "received", "wrong"),
    [
        (int, "2.0", 2, "true"),
        (int, "9007199254740995", 9007199254740995, "1.5"),
        (float, "0.5", 0.5, '"1"'),
        (float | int, "9007199254740995", 9007199254740995, "null"),
        (Decimal, "3", Decimal(3), "[]"),
        (bool, "false", False, "0"),
        (str | None, "null", None, "1"),
        (date, '"2030-01-02"', date(2030, 1, 2), "20300102"),
        (datetime, '"2030-01-02T03:04:00Z"', datetime(2030, 1, 2, 3, 4, tzinfo=UTC), "{}"),
        (UUID, f'"{UUID(int=7)}"', UUID(int=7), "7"),
        (Speed, '"slow"', Speed.SLOW, '"SLOW"'),
        (Literal[1, "a"], "1", 1, "true"),
        (set[int], "[1, 2]", {1, 2}, '["1"]'),
        (tuple[Speed, ...], '["slow"]', (Speed.SLOW,), '"slow"'),
        (dict[str, Decimal], '{"a": 0.10}', {"a": Decimal("0.10")}, '{"a": "b"}'),
        (Line, '{"sku": "K"}', Line("K"), '{"sku": "K", "more": 1}'),
        (Note, '{"text": "t"}', {"text": "t"}, '{"by": "b"}'),
        (Folder, '{"price": 1, "inside": [{"price": 0.1}]}', Folder(price=1, inside=[Folder(price="0.1")]), "{}"),
    ],
    ids=str,
)
def test_a_hints_schema_and_its_reader_agree(hint, sent, received, wrong):
    inputs, outputs = Shapes(), Shapes(of_result=True)
    shape = inputs.of(hint)
    schema, value = Schema(inputs.whole(shape)), shape.read(exact.loads(sent))
    assert (value, type(value), schema.problems(exact.loads(sent))) == (received, type(received), [])
    assert Schema(outputs.whole(outputs.of(hint))).problems(exact.loads(exact.dumps(value))) == []
    assert schema.problems(exact.loads(wrong))
    with pytest.raises(ValueError, match=r"must be|required|not expected"):
        shape.read(exact.loads(wrong))


@pytest.mark.parametrize(
    "hint", [bytes, Loop, dict[int, str], tuple[int, str], Annotated[int, pydantic.Field(gt=0)]], ids=str
)
def test_a_hint_that_cannot_be_enforced_is_refused_at_once(depot, hint):
    def function(value: hint):
        """Does something."""

    with pytest.raises(TypeError, match="function cannot be published"):
        depot.tool(function)


def test_what_else_cannot_be_published(depot):
    def undocumented(): ...

    with pytest.raises(ValueError, match="docstring"):
        depot.tool(undocumented)
    with pytest.raises(ValueError, match="taken"):
        depot.tool(name="book", description="Again.")(undocumented)
    with pytest.raises(TypeError, match="value must be a named parameter with a type hint"):
        depot.tool(lambda value: value)
    with pytest.raises(ValueError, match="16 or more"):
        Toolbox("depot", "")


def test_the_docstring_describes_the_tool_and_its_parameters(depot):
    entry = depot.manifest("http://127.0.0.1:9")["capabilities"][0]
    properties = entry["input_schema"]["properties"]
    assert (entry["description"], entry["action"]) == ("Book a line.\n\nCannot be undone.", "write")
    assert properties["amount"] == {"type": "number", "minimum": 0, "description": "In euros, to the cent."}
    assert (properties["line"]["description"], entry["input_schema"]["required"]) == (
        "What to book.",
        ["amount", "line"],
    )


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_functions_answer_the_gateway_and_nobody_else(gateway, reach, depot, kind):
    def book(sku, **more):
        return reach.call("book", {"amount": AMOUNT, "line": {"sku": sku}} | more)

    cast.person("ann", "admin")
    with serving(depot, kind) as url, httpx.Client(base_url=url, verify=False) as direct:
        assert sorted(depot.register(as_person(gateway, "ann"), url).changed) == [
            "book",
            "depot",
            "depot-secret",
            "touch",
        ]
        assert book("K").error["code"] == "not_granted"
        cast.configure(grants=[cast.grant(resource="depot/*")])
        assert book("K", amount=-1).error["code"] == "invalid_params"
        valid, login = b'{"amount": 1, "line": {"sku": "K"}}', {"Authorization": f"Bearer {SECRET}"}
        for status, path, body, headers in [
            (401, "/tools/book", valid, {}),
            (401, "/tools/book", valid, {"Authorization": "Bearer wrong"}),
            (404, "/tools/other", valid, login),
            (422, "/tools/book", b"{", login),
            (422, "/tools/book", b'{"amount": 1, "line": {"sku": 5}}', login),
        ]:
            assert direct.post(path, content=body, headers=headers).status_code == status
        assert [direct.get("/health", headers=each).status_code for each in ({}, login)] == [401, 200]
        assert depot.ran == []

        booked = book("K", folder={"price": AMOUNT}).result
        assert (booked["amount"], booked["folder"]["price"], depot.ran) == (AMOUNT, str(AMOUNT), [Line("K")])
        refused = book("gone")
        assert (refused.status, refused.error["kind"], "sold out" in refused.for_model()) == (
            "failed",
            "business",
            True,
        )
        for broken in (book("bug"), book("odd")):
            assert (broken.status, "internal detail" in broken.for_model()) == ("unknown", False)
        trace_id, idempotency_key = reach.with_context(trace_id="t-1").call("touch").result
        assert (trace_id, bool(idempotency_key), len(depot.ran)) == ("t-1", True, 4)


def test_an_owners_functions_wait_for_review_and_an_agent_can_register_none(gateway, depot):
    staff = two_teams()
    agent, owner = Reach(gateway.url, cast.agent_key("support")), as_person(gateway, "olga")
    cast.configure(grants=[cast.grant(resource="*/*")])
    with serving(depot) as url:
        with pytest.raises(Refused, match="unauthenticated"):
            depot.register(agent, url)
        assert len(depot.register(owner, url, dry_run=True).proposed) == len(depot.register(owner, url).proposed) == 4
        assert agent.call("touch").error["code"] == "no_such_capability"
        assert not Service.objects.filter(name="depot").exists()
        publish_now(staff.admin)
        assert agent.call("touch").ok
        again = depot.register(owner, url)
        assert (again.changed, again.proposed) == ([], [])
