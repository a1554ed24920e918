import codecs
from dataclasses import replace
from decimal import Decimal

import pytest
from graphql import build_schema, introspection_from_schema, parse, validate

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, NotSent, ServiceFault, Throttled
from registry.adapters.graphql import ADAPTER
from registry.importers import Source
from routing.calls.errors import Refusal
from tests.support import cast
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.descriptions import previewed
from tests.support.graphql_shop import SCHEMA, GraphqlShop
from tests.support.http_service import Answer
from tests.support.remote_calls import (
    apply_example,
    import_all,
    register,
    run_behind_http,
    scripted,
    subject_at,
    through_gate,
)
from tests.support.subjects import Case

SHOP = GraphqlShop()
REFUND = 'mutation { refund(order: "A1", amount: 5) { id } }'


def run(query, params=None, **fields):
    return Case({"query": query}, params or {}, **fields)


@pytest.fixture(scope="module")
def service():
    with run_behind_http(SHOP) as running:
        yield running


@pytest.fixture(scope="module")
def subject(service):
    order, anything = "query ($id: ID!) { order(id: $id) { status } }", {"additionalProperties": True}
    return subject_at(
        service,
        success=run(order, {"id": "A1"}, expect={"order": {"status": "SHIPPED"}}),
        bad_parameter=run("{ leak }", {"other": 1}, input_schema=anything),
        refusal=run('mutation { fail(message: "period closed", code: "BAD_USER_INPUT") }', expect="period closed"),
        slow=run("mutation { slow }"),
        dropped=run("mutation { dropped }"),
        oversized=run("{ large }"),
        text=run("query ($value: String) { echo(value: $value) }", pick=lambda data: data["echo"]),
        numbers=run("query ($value: Money) { amount(value: $value) }", pick=lambda data: data["amount"]),
        leaks=(run("{ leak }"), run("{ leakInError }")),
    )


@pytest.fixture
def driver(subject):
    SHOP.refunds.clear()
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "graphql"


def test_the_manuals_example(service, store, monkeypatch):
    apply_example("graphql", service.config, monkeypatch)
    result = through_gate("get_order", id="A1")["result"]
    assert result == {"order": {"status": "SHIPPED", "customer": {"name": "Zoë"}}}


def test_a_read_cannot_be_saved_with_a_mutation_or_run_one(service, driver, store):
    register("graphql", service.config)
    with pytest.raises(InvalidInput, match="is a mutation"):
        route = {"service": "erp", "query": REFUND}
        cast.configure(capabilities=[{"name": "peek", "action": "read", "endpoint_config": route}])
    before = driver.received()
    assert type(driver.error(run(f"# query\n{REFUND}", action="read"))) is NotSent
    assert (driver.received(), SHOP.refunds) == (before, [])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (f"query A {{ leak }} {REFUND}", "exactly one"),
        ("type Query { a: Int }", "exactly one"),
        ("subscription { ticks }", "is a subscription"),
        ("{ order(", "not valid GraphQL"),
        ("{ a" * 3000, "nested too deeply"),
        ("query ($id: ID!, $other: ID) { order(id: $id) { id } }", "must require 'id'"),
        ("{ leak }", "has no variable $other"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unusable_operation_is_refused(query, cause):
    assert cause in str(ADAPTER.check_endpoint({"query": query}, {"properties": {"other": {}}})[0])


def test_a_partial_result_comes_with_its_errors(driver):
    reply = driver.reply(run('{ order(id: "risky") { id risk } }'))
    assert reply.value["order"] == {"id": "risky", "risk": None} and "__errors" in reply.truncated
    assert reply.value["__errors"][0]["message"] == "not yours to see"


@pytest.mark.parametrize(
    ("query", "kind", "refunds"),
    [
        ("mutation { nothing }", BusinessRefusal, 0),
        ("mutation { fail(message: 5) }", BusinessRefusal, 0),
        ('{ fail(message: "no") }', BusinessRefusal, 0),
        ('{ fail(message: "no", code: "UNAUTHENTICATED") }', AuthenticationRefused, 0),
        ('{ fail(message: "no", code: "THROTTLED") }', Throttled, 0),
        ('mutation { fail(message: "no", code: "INTERNAL_SERVER_ERROR") }', ServiceFault, 0),
        ("mutation { close }", ServiceFault, 0),
        ('mutation { fail(message: "no", code: "FORBIDDEN") }', BusinessRefusal, 0),
        ('mutation { fail(message: "no", code: "UNAUTHENTICATED") }', BusinessRefusal, 0),
        ('mutation { fail(message: "no", code: "ECONNRESET") }', ServiceFault, 0),
        ('mutation { refund(order: "unmailed", amount: 5) { id } }', ServiceFault, 1),
        ('mutation { refund(order: "broken", amount: 5) { receipt } }', ServiceFault, 1),
        (REFUND[:-1] + 'fail(message: "no", code: "UNAUTHENTICATED") }', ServiceFault, 1),
        (REFUND[:-1] + "close }", ServiceFault, 1),
    ],
)
def test_errors_in_a_200_are_a_refusal_only_if_nothing_can_have_run(driver, query, kind, refunds):
    error = driver.error(run(query))
    assert (type(error), error.status, len(SHOP.refunds)) == (kind, 200, refunds) and error.body["errors"]


def test_the_services_own_refusal_codes_mean_that_nothing_was_done(service, driver):
    case = run('mutation { fail(message: "no", code: "no-funds") }')
    assert driver.error(case).may_have_acted
    assert type(driver.error(replace(case, config=service.config | {"refusal_codes": ["no-funds"]}))) is BusinessRefusal


@pytest.mark.parametrize(
    ("status", "reply", "acted"),
    [
        (200, {"data": None, "errors": [{"message": "Something went wrong, perhaps a timeout"}]}, True),
        (200, {"data": {"refund": None}, "errors": [{"message": "No", "locations": [{"line": 1}]}]}, True),
        (200, {"data": {"refund": None}, "errors": [{"message": "No", "extensions": {"code": "THROTTLED"}}]}, True),
        (400, {"data": None, "errors": [{"message": "No", "path": ["refund", "id"]}]}, True),
        (400, {"errors": [{"message": "Unknown field"}]}, False),
        (403, {"message": "No"}, False),
    ],
)
def test_other_servers_ways_of_saying_that_a_mutation_had_started(service, driver, status, reply, acted):
    error = driver.error(run(REFUND, config=scripted(service, Answer(status=status, json=reply))))
    assert (error.may_have_acted, error.status) == (acted, status)


@pytest.mark.parametrize("reply", [{}, [], {"data": None}, {"data": 1}, {"errors": "no"}])
def test_other_json_is_not_a_response(service, driver, reply):
    assert driver.error(run("{ leak }", config=scripted(service, Answer(json=reply)))).code == "unexpected_reply"


def test_introspection_gives_capabilities_that_work(service, driver, store):
    register("graphql", service.config)
    entries = {one.key: one.entry for one in import_all().candidates}
    for key, entry in entries.items():
        assert validate(SHOP.schema, parse(entry["endpoint_config"]["query"])) == []
        assert entry["action"] == ("read" if key.startswith("query") else "write")
    order = entries["query order"]
    assert order["description"] == "Status of one order. Use when a customer asks."
    assert order["endpoint_config"]["query"].endswith("{ order(id: $id) { id status customer { name } risk } }")

    edges = through_gate("orders", filter={"any": [{"status": "OPEN"}]})["result"]["orders"]["edges"]
    assert edges[0]["node"]["id"] == "10 {'any': [{'status': 'OPEN'}]}"
    with pytest.raises(Refusal, match="must be one of"):
        through_gate("orders", filter={"any": [{"status": "LOST"}]})
    assert through_gate("search", text="x")["result"]["search"][1] == {"__typename": "Note", "Note_id": 1, "text": "x"}
    assert through_gate("refund", order="A1", amount=Decimal("19.990"))["status"] == "success"
    assert SHOP.refunds == [("A1", Decimal("19.990"))]


def test_a_schemas_file_gives_what_introspection_does(service, store):
    register("graphql", service.config)
    import_all()
    saved = exact_json.dumps({"data": introspection_from_schema(build_schema(SCHEMA))})
    for data in (SCHEMA.encode(), codecs.BOM_UTF8 + SCHEMA.replace("\n", "\r\n").encode(), saved):
        assert {one.standing for one in import_all(Source(data, "schema")).candidates} == {"unchanged"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"type Query { a: }", r"\(line 1\)"),
        (b"type Query { a: Missing }", "Unknown type"),
        (b'{"__schema": {"types": 1}}', "not a valid GraphQL schema"),
        (SCHEMA.encode("utf-16"), "not UTF-8"),
    ],
    ids=["syntax", "type", "introspection", "encoding"],
)
def test_a_flawed_schema_is_refused_with_the_cause(store, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        previewed(data, name="api.graphql")


def test_an_openapi_description_that_quotes_a_schema_is_not_taken_for_one(store):
    text = b"openapi: 3.0.3\ninfo:\n  description: |\n    type Query {\npaths: {/orders: {get: {}}}\n"
    assert previewed(text, name="api.yaml").adapter == "http"
