"""The describe and query tools, as they are registered and as an agent calls them."""

import subprocess
import sys
from decimal import Decimal

import pytest

from reach_base.problems import InvalidInput
from registry.models import Capability
from tests.support import company as companies
from tests.support.cast import configure, grant
from tests.support.installation import CHECKOUT

TABLES = {"staff": ["name"], "orders": "*"}


def tool(explore="query", endpoint=None, **changes):
    route = {"service": "company", "explore": explore, "tables": TABLES} | (endpoint or {})
    return {"name": explore, "endpoint_config": {name: each for name, each in route.items() if each}} | changes


@pytest.fixture
def company(store, tmp_path):
    with companies.on_sqlite(tmp_path) as made:
        configure(**made.manifest())
        yield made


def test_an_agent_describes_queries_and_corrects_itself(support, postgres):
    with companies.on_postgres(postgres) as company:
        company.run("INSERT INTO orders (id, total) VALUES (15, 12345678901234567.10)")
        reads = grant(action="read", resource="company/*")
        configure(**company.manifest(), capabilities=[tool(), tool("describe")], grants=[reads])

        described = support.call("describe")["result"]
        mistake = support.call("query", {"sql": "SELECT max(totl) AS most FROM orders"})["error"]
        answer = support.call("query", {"sql": "SELECT max(total) AS most FROM orders"})["result"]

    assert described["database"] == "PostgreSQL"
    assert described["tables"][0] == {"name": "staff", "columns": {"name": "character varying(40)"}}
    assert (mistake["code"], mistake["kind"], mistake["retryable"]) == ("bad_statement", "business", False)
    assert "did you mean 'total'?" in mistake["message"]
    assert answer == [{"most": Decimal("12345678901234567.10")}]
    for params in ({}, {"sql": 1.5, "more": 1}, {"sql": "SELECT 1" + " " * 20_000}):
        assert support.call("query", params)["error"]["code"] == "invalid_params"


def test_the_input_schema_is_supplied_and_follows_the_endpoint(company):
    configure(capabilities=[tool()])
    stored = Capability.objects.get(name="query")

    assert (stored.action, stored.input_schema["required"]) == ("read", ["sql"])
    assert not configure(capabilities=[tool()]).changes
    configure(capabilities=[tool("describe", name="query", input_schema=stored.input_schema)])
    assert list(Capability.objects.get(name="query").input_schema["properties"]) == ["table"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (tool(mask=["name"]), "mask: cannot hide anything from a query"),
        (tool(mask=[{"preset": "emails"}]), "mask: cannot hide anything from a query"),
        (tool(summary_fields=["name"]), "summary_fields: cannot hide anything from a query"),
        (tool(action="write"), "action: must be read"),
        (tool(input_schema={"type": "object", "properties": {"q": {}}}), "takes only the parameter sql"),
        (tool(endpoint={"tables": None}), "tables: is required"),
        (tool(endpoint={"tables": {"*": "*"}}), "must name each table"),
        (tool(endpoint={"tables": {"staff": []}}), "tables.staff"),
        (tool(endpoint={"tables": {"staff": "name"}}), "tables.staff"),
        (tool(endpoint={"tables": {"staff": ["*"]}}), 'write "*" alone'),
        (tool(endpoint={"statement": "SELECT 1"}), "cannot be given together with explore"),
        (tool(endpoint={"statement": "SELECT 1", "explore": None}), "explore: is required"),
    ],
)
def test_a_tool_that_would_not_hide_what_its_author_expects_is_refused(company, entry, said):
    with pytest.raises(InvalidInput) as raised:
        configure(capabilities=[entry])

    assert said in str(raised.value)
    assert not Capability.objects.exists()


def test_sqlglot_is_not_loaded_until_a_query_needs_it():
    check = "import sys, registry.adapters.sql; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=CHECKOUT, check=True)
